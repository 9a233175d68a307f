//! Checking definitions files: the broker's own exports, and files that people write.

use std::{collections::BTreeSet, fs};

use quorate_proto::v1::Plan;
use quorate_tests::{table, text};
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use serde_json::{Value, json};

use super::{number, only_plan, plan};
use crate::runner::shared;

#[test]
fn with_agents_every_kind_of_export_gives_the_findings_of_the_live_check() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.policy("ha", "^work", "all", 2, json!({"ha-mode": "all", "dead-letter-exchange": "amq.direct"})).await?;
        host.declare("work", table([("x-max-priority", number(5))])).await?;
        host.declare("timed", table([("x-message-ttl", number(60000))])).await?;
        host.declare("done", table([("x-queue-type", text("quorum"))])).await?;
        let cap = json!({"pattern": "^timed", "apply-to": "classic_queues", "definition": {"max-length": 500}});
        host.management.put(&["operator-policies", &host.name, "cap"], cap).await?;
        let live = plan(cluster, &host, &[]).await?;
        assert!(!live.ready);

        let files = ["by-ctl", "cluster", "host"].map(|name| cluster.directory().join(name).display().to_string());
        cluster.nodes[0].ctl(&["export_definitions", &files[0]]).await?;
        let export = host.management.get(&["definitions"]).await?;
        fs::write(&files[1], export.to_string())?;
        fs::write(&files[2], host.management.get(&["definitions", &host.name]).await?.to_string())?;
        for file in &files {
            let outcome = cluster.check(&host, &["--definitions", file, "--json"]).await?.exited(3)?;
            let offline = only_plan(&outcome)?;
            assert_eq!(offline.findings, live.findings, "{file}");
            assert_eq!(offline.companion_policies, live.companion_policies, "{file}");
            assert_eq!(offline.before_upgrade, live.before_upgrade, "{file}");
            assert!(!outcome.stdout.contains(export["users"][0]["password_hash"].as_str().unwrap_or_default()));
        }
        Ok(())
    });
}

const QUEUES: [&str; 8] = ["orders", "orders.eu", "mail-1", "menü", "a{,2}", "retry", "dead", "amq.gen-x"];
const PATTERNS: [&str; 8] = ["", "", r"^[\w-.]+$", "^orders", r"^\w+$", "a{,2}", r"\m", "^(?!dead)"];
/// One for each file. An import takes the default queue type from `metadata` alone.
const HOSTS: [&str; 6] = [
    "{}",
    r#"{"metadata": {"default_queue_type": "quorum"}}"#,
    r#"{"default_queue_type": "quorum"}"#,
    r#"{"metadata": {"default_queue_type": "classic"}}"#,
    r#"{"metadata": {"description": "none"}, "tracing": false}"#,
    r#"{"default_queue_type": "classic", "metadata": {"default_queue_type": "quorum"}}"#,
];

/// An object with the keys of `fixed`, and those of one of each list of `choices`.
fn pick(random: &mut SmallRng, fixed: Value, choices: &[&[Value]]) -> Value {
    let parts = choices.iter().filter_map(|choice| choice.choose(random)).chain([&fixed]);
    parts.filter_map(Value::as_object).flatten().map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// The queues' second definitions are apart, because the broker creates the queues of one import in parallel.
fn random_file(random: &mut SmallRng, host: Value) -> (Value, Vec<Value>) {
    let vhost = &host["name"];
    let none = || json!({});
    let stated = [none(), json!({"type": "quorum"}), json!({"type": "classic"})];
    let kinds = [
        none(),
        none(),
        json!({"arguments": []}),
        json!({"durable": false}),
        json!({"auto_delete": true}),
        json!({"exclusive": true}),
        json!({"arguments": {"x-queue-type": "quorum"}}),
        json!({"arguments": {"x-queue-type": "quorum"}, "durable": false}),
        json!({"arguments": {"x-queue-type": "classic", "x-max-priority": 3}}),
        json!({"arguments": {"x-message-ttl": 900_000, "x-dead-letter-exchange": "amq.fanout"}}),
        json!({"arguments": {"x-message-ttl": 900_000, "x-dead-letter-exchange": "events"}}),
    ];
    let mut queue = |name: &&str| pick(random, json!({"vhost": vhost, "name": name}), &[&stated, &kinds]);
    let (mut queues, again): (Vec<_>, _) =
        (QUEUES.iter().map(&mut queue).collect(), QUEUES[..3].iter().map(queue).collect());
    queues.push(json!({"vhost": vhost, "name": "sink", "arguments": {"x-queue-type": "classic"}}));

    let scopes = [none(), json!({"apply-to": "queues"}), json!({"apply-to": "classic_queues"})];
    let keys =
        [none(), json!({"max-length": 7}), json!({"message-ttl": 600_000}), json!({"dead-letter-exchange": "events"})];
    let (mut policies, mut parameters) = (vec![json!("a comment")], Vec::new());
    for rank in 0..5 {
        let definition = pick(random, json!({"ha-mode": "exactly", "ha-params": 1}), &[&keys]);
        let priority = if rank == 2 { json!(2.5) } else { json!(rank) };
        let (name, pattern) = (format!("p{}", random.random_range(0..4)), PATTERNS.choose(random));
        let fixed =
            json!({"vhost": vhost, "name": name, "pattern": pattern, "priority": priority, "definition": definition});
        policies.push(pick(random, fixed, &[&scopes]));
    }
    for length in [5, 6] {
        let value = json!({"pattern": PATTERNS.choose(random), "apply-to": "classic_queues", "priority": 0,
                           "definition": {"max-length": length}});
        parameters.push(json!({"vhost": vhost, "component": "operator_policy", "name": "cap", "value": value}));
    }
    let exchange =
        |name, kind| json!({"vhost": vhost, "name": name, "type": kind, "durable": true, "auto_delete": false});
    let binding = |source| json!({"vhost": vhost, "source": source, "destination": "sink", "destination_type": "queue", "routing_key": "x"});
    let file = json!({
        "rabbit_version": "3.13.7", "vhosts": [host], "queues": queues, "policies": policies, "parameters": parameters,
        "exchanges": [exchange("events", "fanout"), exchange("amq.fanout", "direct")],
        "bindings": [binding("events"), binding("events"), binding("amq.fanout")],
    });
    (file, again)
}

/// All that a file can show.
fn comparable(mut plan: Plan) -> BTreeSet<String> {
    let samples = plan.findings.iter_mut().flat_map(|finding| &mut finding.samples);
    samples.filter(|sample| sample.measured.ends_with(" messages")).for_each(|depth| depth.measured.clear());
    let queues = plan.queues.iter().map(|q| format!("{:?}", (&q.name, q.verdict(), &q.reasons, q.rebuilt)));
    let findings = plan.findings.iter().chain(&plan.before_upgrade).map(|finding| format!("{finding:?}"));
    queues.chain(findings).chain([plan.companion_policies]).collect()
}

#[test]
fn with_agents_a_file_is_planned_as_the_broker_imports_it() {
    shared(async |cluster| {
        let path = cluster.directory().join("written.json").display().to_string();
        let (mut differing, mut verdicts) = (Vec::new(), BTreeSet::new());
        for (seed, entry) in HOSTS.iter().enumerate() {
            let (name, mut entry) = (format!("imported-{seed}"), serde_json::from_str::<Value>(entry)?);
            entry["name"] = json!(name);
            let (mut file, again) = random_file(&mut SmallRng::seed_from_u64(seed as u64), entry);
            cluster.management().post(&["definitions"], file.clone()).await?;
            cluster.management().post(&["definitions"], json!({"queues": again})).await?;
            file["queues"].as_array_mut().into_iter().for_each(|queues| queues.extend(again.clone()));
            fs::write(&path, file.to_string())?;

            // A file shows no depths, so its plan allows for a backlog in every queue.
            for queue in QUEUES {
                let message =
                    json!({"routing_key": queue, "payload": "", "payload_encoding": "string", "properties": {}});
                cluster.management().post(&["exchanges", &name, "amq.default", "publish"], message).await?;
            }
            let check = ["check", "--json", "--vhost", &name];
            let live = only_plan(&cluster.quorate(&check).await?)?;
            verdicts.extend(live.queues.iter().flat_map(|queue| &queue.reasons).map(|reason| reason.code.clone()));
            let offline = only_plan(&cluster.quorate(&[&check[..], &["--definitions", &path]].concat()).await?)?;
            let (live, offline) = (comparable(live), comparable(offline));
            if live != offline {
                let (live, offline) = (&live - &offline, &offline - &live);
                differing.push(format!("file: {file}\nonly live: {live:#?}\nonly offline: {offline:#?}"));
            }
        }
        assert!(differing.is_empty(), "{}", differing.join("\n\n"));
        assert!(
            ["already-quorum", "not-durable", "policy-change"].iter().all(|code| verdicts.contains(*code)),
            "{verdicts:?}"
        );
        Ok(())
    });
}
