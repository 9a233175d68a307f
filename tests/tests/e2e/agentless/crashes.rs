//! Another machine finishes the run of a command that was killed.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quorate_engine::failpoints::ENTRY;
use quorate_tests::{Backlogs, Cluster, Hammer, Launch, Message, USERNAME};
use tokio::time::sleep;

use super::scene::{self, MIGRATOR, SHOP, Scene, ends_with};
use crate::runner::shared;
use crate::support::faults::{ABOVE_BUDGET, EMPTY, ONE_OF_EACH, WITHIN_BUDGET, crash_at, load, with_leader};

/// One run passes them all. With `QUORATE_TEST_WITHOUT_AGENTS`, the other `crashes` gives each failpoint a run.
#[test]
fn at_one_point_after_another_with_the_state_directory_lost() {
    shared(async |cluster| {
        let scene = Scene::load(cluster, &ONE_OF_EACH).await?;
        ends_with(&mut scene.migrate(cluster, &[], &crash_at(Launch::new(), "coordinator.prepared"))?, None).await?;
        for failpoint in [
            "coordinator.planned",
            "agent.drain.chunk",
            "agent.drain.synced",
            "agent.drain.end",
            "agent.swap.declared",
            "agent.swap.labelled",
            "agent.refill.end",
            "agent.release.end",
            "coordinator.audited",
            "coordinator.reopened",
            "agent.clean.end",
        ] {
            let mut command = scene.start(cluster, failpoint, &["resume"], &crash_at(Launch::new(), failpoint))?;
            ends_with(&mut command, None).await.context(failpoint)?;
        }
        ends_with(&mut scene.start(cluster, "last", &["resume"], &Launch::new())?, Some(0)).await?;
        scene.expect("quorum").await
    });
}

#[test]
fn a_run_with_spools_goes_on_only_from_their_directory() {
    shared(async |cluster| {
        let scene = Scene::load(cluster, &ONE_OF_EACH).await?;
        let crash = |failpoint| crash_at(Launch::new(), failpoint);
        let mut first = scene.migrate(cluster, &["--staging", "spool"], &crash("agent.drain.acknowledged"))?;
        ends_with(&mut first, None).await?;
        for launch in [crash("agent.refill.chunk"), Launch::new()] {
            assert!(!first.files("spool").is_empty());
            for verb in ["resume", "interrupt"] {
                scene::cli(cluster).run(&[verb]).await?.exited(3)?.says("give the --state-dir")?;
            }
            let code = (launch == Launch::new()).then_some(0);
            ends_with(&mut scene.start(cluster, "first", &["resume"], &launch)?, code).await?;
        }
        assert!(first.files("spool").is_empty());
        scene.expect("quorum").await
    });
}

/// One run, of which each command gets a little further.
async fn crash_again_and_again(cluster: &Cluster, scene: &Scene) -> Result<()> {
    let crash = |failpoint| crash_at(Launch::new(), failpoint);
    ends_with(&mut scene.migrate(cluster, &[], &crash("coordinator.fenced"))?, None).await?;
    for failpoint in ["agent.drain.acknowledged", "agent.swap.deleted", "agent.refill.chunk", "coordinator.verified"] {
        eprintln!("{failpoint}");
        let mut command = scene.start(cluster, failpoint, &["resume"], &crash(failpoint))?;
        ends_with(&mut command, None).await?;
        command.destroy()?;
    }
    ends_with(&mut scene.start(cluster, "last", &["resume"], &Launch::new())?, Some(0)).await
}

/// Each command dies a little further into the virtual host, and leaves the applications time to try their luck.
async fn die_while_getting_back_in(cluster: &Cluster, scene: &Scene) -> Result<()> {
    let crash = |failpoint| crash_at(Launch::new(), failpoint);
    ends_with(&mut scene.migrate(cluster, &[], &crash("agent.refill.chunk"))?, None).await?;
    for failpoint in ENTRY {
        eprintln!("{failpoint}");
        ends_with(&mut scene.start(cluster, failpoint, &["resume"], &crash(failpoint))?, None).await?;
        if !scene.backlogs.host.is_fenced().await? {
            sleep(Duration::from_millis(500)).await;
        }
    }
    ends_with(&mut scene.start(cluster, "last", &["resume"], &Launch::new())?, Some(0)).await
}

#[test]
fn while_applications_hammer_the_host_some_with_the_same_login() {
    hammered(crash_again_and_again);
}

#[test]
fn while_it_gets_back_in_and_applications_hammer_the_host() {
    hammered(die_while_getting_back_in);
}

fn hammered(commands: impl AsyncFnOnce(&Cluster, &Scene) -> Result<()>) {
    shared(async |cluster| {
        let scene = Scene::load(cluster, &ONE_OF_EACH).await?;
        let (host, queues) = (&scene.backlogs.host, &scene.backlogs.queues);
        let mut hammers = Vec::new();
        for (node, backlog) in queues.iter().enumerate() {
            hammers.extend([SHOP, MIGRATOR].map(|user| Hammer::new(node, user, &backlog.queue)));
        }
        Hammer::during(&mut hammers, host, commands(cluster, &scene)).await?;

        scene.expect_tidy().await?;
        assert_eq!(scene.backlogs.count("quorum").await?, queues.len());
        Hammer::expect_whole(&hammers, &scene.backlogs).await
    });
}

#[test]
fn permissions_that_an_operator_gives_back_while_the_limit_is_raised_count_as_a_lifted_fence() {
    shared(async |cluster| {
        let crash = |failpoint| crash_at(Launch::new(), failpoint);
        let mut scene = Scene::load(cluster, &[ABOVE_BUDGET]).await?;
        ends_with(&mut scene.migrate(cluster, &[], &crash("agent.refill.chunk"))?, None).await?;
        ends_with(&mut scene.start(cluster, "second", &["resume"], &crash("entry.raised"))?, None).await?;
        let (host, added) = (&scene.backlogs.host, Message::new("queue-0", "added"));
        host.admit(USERNAME).await?;
        host.publish("", std::slice::from_ref(&added)).await?;
        // This one wipes out every sign of it.
        ends_with(&mut scene.start(cluster, "third", &["resume"], &crash("entry.closed"))?, None).await?;
        let run = scene::cli(cluster).run(&["resume", "--json"]).await?.exited(4)?.says("fence-lifted")?.json()?;

        scene.expect_tidy().await?;
        scene.backlogs.queues[0].messages.push(added);
        let damage = scene.backlogs.damage().await?;
        ensure!(damage.lost == 0 && damage.duplicated <= scene::possibly_repeated(&run)?, "{damage:?}");
        Ok(())
    });
}

#[test]
fn as_a_declaration_has_started_the_members_and_no_election() {
    shared(async |cluster| {
        let scene = Scene::load(cluster, &[WITHIN_BUDGET]).await?;
        ends_with(&mut scene.migrate(cluster, &[], &crash_at(Launch::new(), "agent.swap.declared"))?, None).await?;
        let start_afresh = r#"{Name, _} = Leader,
            Members = [{Name, Node} || Node <- [node() | nodes()]],
            [ok = ra:force_delete_server(quorum_queues, Member) || Member <- Members],
            Machine = {module, rabbit_fifo, #{name => Name, queue_resource => amqqueue:get_name(Queue)}},
            Id = ra:new_uid(<<"afresh">>),
            Shared = #{cluster_name => Name, uid => Id, log_init_args => #{uid => Id}, machine => Machine},
            [ok = ra:start_server(quorum_queues, Shared#{id => It, initial_members => Members}) || It <- Members]"#;
        with_leader(cluster, &scene.backlogs.host, "queue-0", start_afresh).await?;
        ends_with(&mut scene.start(cluster, "second", &["resume"], &Launch::new())?, Some(0)).await?;
        scene.expect("quorum").await
    });
}

#[test]
fn as_a_rollback_holds_messages_that_consumers_had_held_too() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        let scene = Scene::of(Backlogs::load(host, &[ABOVE_BUDGET]).await?).await?;
        let (host, messages) = (&scene.backlogs.host, &scene.backlogs.queues[0].messages);
        let consumer = host.connect().await?;
        for _ in 0..3 {
            consumer.next("queue-0").await?;
        }
        ends_with(&mut scene.migrate(cluster, &[], &Launch::new())?, Some(0)).await?;
        let in_mid_drain = Launch::new().failpoint("agent.drain.chunk", "2*off->return");
        ends_with(&mut scene.start(cluster, "second", &["rollback", "--yes"], &in_mid_drain)?, None).await?;
        ends_with(&mut scene.start(cluster, "third", &["resume"], &Launch::new())?, Some(0)).await?;

        let (consumer, mut marks) = (host.connect().await?, Vec::new());
        for _ in 0..4 {
            marks.push(consumer.next("queue-0").await?.redelivered);
        }
        assert_eq!(marks, [true, true, true, false]);
        consumer.close().await?;
        host.expect("queue-0", "classic", messages).await
    });
}

#[test]
fn as_the_broker_is_deleting_an_exchange_for_it() {
    shared(async |cluster| {
        let scene = Scene::load(cluster, &[WITHIN_BUDGET]).await?;
        ends_with(&mut scene.migrate(cluster, &[], &Launch::new())?, Some(0)).await?;
        let run = scene::cli(cluster).run(&["status", "--json"]).await?.json()?;
        let (host, id) = (&scene.backlogs.host, &run["id"]);
        let mark = format!(
            r#"ok = rabbit_runtime_parameters:set(<<"{}">>, <<"exchange-delete-in-progress">>,
                <<"quorate.labels.", {id}>>, true, <<"{MIGRATOR}">>)."#,
            host.name
        );
        cluster.nodes[0].eval(&mark).await?;
        ends_with(&mut scene.start(cluster, "second", &["rollback", "--yes"], &Launch::new())?, Some(0)).await?;
        assert_eq!(host.management.list(&["parameters", "exchange-delete-in-progress"]).await?.len(), 0);
        scene.expect("classic").await
    });
}

#[test]
#[ignore = "slow"]
fn in_the_middle_of_two_thousand_queues() {
    shared(async |cluster| {
        let mut sizes = [EMPTY; 2000];
        sizes.iter_mut().step_by(20).for_each(|size| *size = (3, 64));
        let scene = Scene::load(cluster, &sizes).await?;
        let halfway = Launch::new().failpoint("agent.swap.deleted", "1000*off->return");
        ends_with(&mut scene.migrate(cluster, &[], &halfway)?, None).await?;
        ends_with(&mut scene.start(cluster, "second", &["resume"], &Launch::new())?, Some(0)).await?;
        let parameters = cluster.management().list(&["global-parameters"]).await?;
        eprintln!("the journals have {} bytes", parameters.iter().map(|it| it.to_string().len()).sum::<usize>());
        scene.expect("quorum").await
    });
}

#[test]
fn the_later_hosts_of_a_command_follow_the_one_that_is_resumed() {
    shared(async |cluster| {
        let (first, second) = (load(cluster, &[WITHIN_BUDGET]).await?, load(cluster, &[WITHIN_BUDGET]).await?);
        let mut command = cluster.broker_command("hosts", &["migrate", "--yes", "--accept", "impersonator-needed"]);
        let hosts = Launch::new().flag("--vhost", &first.host.name).flag("--vhost", &second.host.name);
        command.restart(&crash_at(hosts, "agent.swap.deleted"))?;
        ends_with(&mut command, None).await?;
        let mut command = cluster.broker_command("more-hosts", &["resume"]);
        command.restart(&Launch::new().failpoint("agent.swap.declared", "1*off->return"))?;
        ends_with(&mut command, None).await?;
        assert!(first.host.is_fenced().await? != second.host.is_fenced().await?);

        cluster.broker_cli().run(&["resume"]).await?.exited(0)?;
        tokio::try_join!(first.expect("quorum"), second.expect("quorum")).map(drop)
    });
}
