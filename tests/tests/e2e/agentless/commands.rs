//! Commands beside one another, Ctrl-C, and the service.

use anyhow::{Context, ensure};
use quorate_proto::v1::GetRunRequest;
use quorate_proto::v1::coordinator_service_client::CoordinatorServiceClient;
use quorate_tests::{Launch, PASSWORD, TOKEN, USERNAME, eventually, signal};
use serde_json::{Value, json};
use sysinfo::Signal;

use super::scene::{self, Scene, ends_with};
use crate::runner::shared;
use crate::support::faults::{MANY, ONE_OF_EACH, crash_at, slow_at};

const SWAPPED: &str = "agent.swap.deleted";

#[test]
fn a_second_command_is_refused_but_can_look_and_interrupt() {
    shared(async |cluster| {
        let (scene, cli) = (Scene::load(cluster, &MANY).await?, scene::cli(cluster));
        let host = &scene.backlogs.host;
        let mut first = scene.migrate(cluster, &[], &slow_at(Launch::new(), "coordinator.planned", 8000))?;
        first.reached("coordinator.planned", 1).await?;
        let migrate = ["migrate", "--vhost", &host.name, "--yes"];
        let (second, third) = tokio::try_join!(cli.run(&migrate), cli.run(&["resume"]))?;
        second.exited(3)?.says("another command")?;
        third.exited(3)?.says("another command")?;
        let run = cli.run(&["status", "--json"]).await?.exited(0)?.json()?;
        assert_eq!((&run["fenced"], &run["next_command"]), (&json!(true), &json!("")), "{run}");

        cli.run(&["interrupt", "--wait"]).await?.exited(4)?.says("interrupted")?;
        ends_with(&mut first, Some(4)).await?;
        assert!(scene.backlogs.count("quorum").await? < MANY.len());
        scene.backlogs.expect_topology().await?;
        cli.run(&["resume", "--detach"]).await?.exited(2)?;
        cli.run(&["resume"]).await?.exited(0)?;
        scene.expect("quorum").await
    });
}

#[test]
fn an_abandoned_run_is_shown_and_continued_only_on_request() {
    shared(async |cluster| {
        let (scene, cli) = (Scene::load(cluster, &ONE_OF_EACH).await?, scene::cli(cluster));
        let (host, management) = (&scene.backlogs.host, cluster.management());
        ends_with(&mut scene.migrate(cluster, &[], &crash_at(Launch::new(), SWAPPED))?, None).await?;

        let resume = format!("quorate resume --broker '{}'", management.url);
        let parameters = async || {
            let mut all: Vec<_> = management.list(&["global-parameters"]).await?.iter().map(Value::to_string).collect();
            all.sort();
            anyhow::Ok(all)
        };
        let before = parameters().await?;
        eventually("the lock to end", async || cli.run(&["status"]).await?.exited(0)?.says(&resume)).await?;
        cli.run(&["list"]).await?.exited(0)?;
        cli.run(&["check", "--vhost", &host.name]).await?.exited(3)?.says("run-active")?;
        assert_eq!(parameters().await?, before);
        cli.run(&["migrate", "--vhost", &host.name, "--yes"]).await?.exited(3)?.says(&resume)?;
        cli.run(&["rollback", "--yes"]).await?.exited(3)?;
        assert!(host.is_fenced().await?);

        let wound_down = cli.run(&["interrupt"]).await?;
        ensure!(matches!(wound_down.code, Some(0 | 4)), "{wound_down}");
        scene.expect_tidy().await?;
        scene.backlogs.expect_whole().await
    });
}

#[test]
fn ctrl_c_interrupts_and_a_second_one_leaves() {
    shared(async |cluster| {
        let scene = Scene::load(cluster, &MANY).await?;
        let (host, held) = (&scene.backlogs.host, Launch::new().failpoint(SWAPPED, "1*sleep(2000)"));
        let mut first = scene.migrate(cluster, &[], &held)?;
        first.reached(SWAPPED, 1).await?;
        signal(first.pid()?, Signal::Interrupt)?;
        ends_with(&mut first, Some(4)).await?;
        assert!((1..MANY.len()).contains(&scene.backlogs.count("quorum").await?));
        scene.expect_tidy().await?;
        scene.backlogs.expect_topology().await?;

        let mut second = scene.start(cluster, "second", &["resume"], &held)?;
        second.reached(SWAPPED, 1).await?;
        signal(second.pid()?, Signal::Interrupt)?;
        second.logged("Ctrl-C again").await?;
        signal(second.pid()?, Signal::Interrupt)?;
        ends_with(&mut second, Some(130)).await?;
        assert!(second.log().contains("quorate resume --broker") && host.is_fenced().await?, "{}", second.log());

        scene::cli(cluster).run(&["resume"]).await?.exited(0)?;
        scene.expect("quorum").await
    });
}

#[test]
fn serve_gives_http_and_grpc_and_continues_its_run_after_a_crash() {
    shared(async |cluster| {
        let scene = Scene::load(cluster, &ONE_OF_EACH).await?;
        let (host, port) = (&scene.backlogs.host, cluster.free_port()?);
        let (address, http) = (format!("127.0.0.1:{port}"), quorate_tests::loopback_http().build()?);
        let serve = ["serve", "--listen", &address];
        let mut server = scene.start(cluster, "first", &serve, &crash_at(Launch::new(), SWAPPED))?;
        server.logged("listening").await?;
        http.get(format!("http://{address}/")).send().await?.error_for_status()?;
        let start = || http.post(format!("http://{address}/api/queue-migration/start/{}", host.name));
        assert_eq!(start().send().await?.status(), 401);
        let mut api = CoordinatorServiceClient::new(cluster.connect(port)?);
        assert!(api.get_run(GetRunRequest::default()).await.is_err_and(|it| it.code() == tonic::Code::Unauthenticated));
        start().basic_auth(USERNAME, Some(PASSWORD)).send().await?.error_for_status()?;
        ends_with(&mut server, None).await?;
        server.destroy()?;

        let server = scene.start(cluster, "second", &serve, &Launch::new().env("QUORATE_TOKEN", TOKEN))?;
        let cli = cluster.cli().env("QUORATE_COORDINATOR", format!("http://{address}"));
        server.logged("listening").await?;
        cli.run(&["status", "--wait"]).await.with_context(|| server.log_tail(40))?.exited(0)?;
        eventually("the lock to be given up", async || scene.expect_tidy().await).await?;
        scene.expect("quorum").await
    });
}
