//! The web page in a real browser.

use anyhow::Context;
use quorate_core::model::RunRules;
use quorate_tests::{Launch, PASSWORD, USERNAME, eventually};
use serde_json::json;

use crate::runner::shared;
use crate::support::browser::Browser;

const MARKUP: &str = "<img src=x onerror=\"document.title='run'\">";

/// Follows a made-up run of 10,000 queues, through the page's own code and a stubbed `fetch`.
const LARGE_RUN: &str = r#"
    const counts = {queues: 10000, completed_queues: 10000, messages: "0", drained_messages: "0", confirmed_messages: "0"};
    const run = {id: "large", vhost: "large", status: "RUN_STATUS_COMPLETED", phase: "PHASE_FINISHED", counts,
                 waiting_for: "", error: "", next_command: "", verified: [], blockers: [], warnings: [], kept_stages: []};
    const queues = Array.from({length: 10000}, (_, n) => ({...counts, name: `q${n}`, status: "QUEUE_STATUS_COMPLETED"}));
    const real = fetch;
    window.fetch = async (url, init) => url.includes("large") ? new Response(JSON.stringify({run, queues}) + "\n") : real(url, init);
    return import("./run.js").then((page) => page.follow(run, false));
"#;

#[test]
#[ignore = "needs chromium and chromedriver on the PATH"]
fn an_operator_checks_starts_and_interrupts_a_run_in_a_browser() {
    shared(async |cluster| {
        let coordinator = Launch::new().env("QUORATE_READ_ONLY_TOKEN", "dashboard");
        cluster.relaunch(&coordinator, &Launch::new().failpoint("agent.refill.chunk", "sleep(500)")).await?;
        let host = cluster.plain_vhost(MARKUP).await?;
        host.policy("mirror", ".*", "queues", 0, json!({"ha-mode": "all", "dead-letter-exchange": MARKUP})).await?;
        let messages = host.load(MARKUP, 5000, 1024).await?;

        let browser = Browser::start(cluster).await?;
        browser.open(&cluster.coordinator_url()).await?;
        let sign_in = async |username, password| {
            browser.enter("#username", username).await?;
            browser.enter("#password", password).await?;
            browser.click("#sign-in-button").await
        };
        sign_in(USERNAME, "wrong").await?;
        browser.shows("#problem", "refused").await?;
        sign_in(USERNAME, PASSWORD).await?;
        browser.shows("#nodes", &cluster.nodes[2].name).await?;

        browser.enter("#vhost", MARKUP).await?;
        browser.click("#check-button").await?;
        browser.shows("#plans", &format!("dead-letter-exchange\t{MARKUP}\tnot set")).await?;
        assert_eq!(browser.run("return document.querySelectorAll('.migrate, img').length").await?, 0);
        browser.enter("#accept", "policy-change").await?;
        browser.click("#check-button").await?;
        browser.click(".migrate").await?;
        browser.click("#confirm [value=no]").await?;
        assert!(cluster.run_of(&host).await.is_err(), "a cancelled start made a run");
        browser.click(".migrate").await?;
        browser.click("#agree").await?;

        for text in ["Outage so far", "refill", "Throughput"] {
            browser.shows("#run", text).await?;
        }
        browser.shows("#run table", MARKUP).await?;
        browser.click(".interrupt").await?;
        browser.click("#agree").await?;
        browser.shows("#run", "5,000 of 5,000").await?;
        let id = cluster.run_when(&host, "stop", |run| run.has_stopped()).await?.id;
        browser.shows("#history", MARKUP).await?;
        browser.click(".report").await?;
        let file = browser.downloads.join(format!("quorate-{id}.txt"));
        let report = eventually("the report", async || std::fs::read_to_string(&file).context("no file")).await?;
        assert!(report.contains(MARKUP) && report.contains("interrupt by RabbitMQ user operator"), "{report}");
        let foreign = "performance.getEntriesByType('resource').filter((it) => !it.name.startsWith(origin)).length";
        let harm = browser.run(&format!("return [document.title, document.images.length, {foreign}]")).await?;
        assert_eq!(harm, json!(["Quorate", 0, 0]));

        browser.run(LARGE_RUN).await?;
        assert_eq!(browser.run("return document.querySelectorAll('#run progress').length").await?, 50);
        browser.enter("#run [type=search]", "q9999").await?;
        browser.shows("#run table", "q9999").await?;

        browser.click("#sign-out").await?;
        sign_in("", "dashboard").await?;
        browser.shows("#who", "read-only token").await?;
        browser.close().await?;
        host.expect(MARKUP, "quorum", &messages).await
    });
}
