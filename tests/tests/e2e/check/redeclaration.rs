//! Clients that declare their queues again after a run.

use anyhow::Result;
use quorate_proto::v1::Severity;
use quorate_tests::{Cluster, Vhost, table, text, without_agents};
use serde_json::json;

use super::{finding, follow, names, plan};
use crate::runner::shared;
use crate::support::needs_agents;

async fn redeclares(host: &Vhost, queue: &str, kind: Option<&str>) -> Result<bool> {
    match host.connect().await?.declare(queue, table(kind.map(|kind| ("x-queue-type", text(kind))))).await {
        Err(error) if format!("{error:#}").contains("inequivalent arg 'x-queue-type'") => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

#[test]
fn each_kind_of_redeclaration_ends_as_predicted_and_the_metadata_stays() {
    shared(async |cluster| {
        for (choice, default, untyped_passes, classic_passes) in [
            (None, Some("classic"), true, true),
            (Some("keep"), None, false, true),
            (Some("quorum"), Some("quorum"), true, false),
        ] {
            let host = cluster.vhost().await?;
            let path = ["vhosts", &host.name];
            host.management.put(&path, json!({"description": "The shop's queues", "tags": "eu,live"})).await?;
            host.mirror("^orders$").await?;
            host.load("orders", 5, 64).await?;
            host.load("local", 0, 0).await?;

            let options: Vec<_> = choice.iter().flat_map(|choice| ["--set-default-queue-type", choice]).collect();
            let plan = plan(cluster, &host, &options).await?;
            cluster.migrate(&host, &options).await?.exited(0)?;

            let predictions = finding(&plan, "redeclaration", Severity::Info)?.samples;
            let kinds = [(None, untyped_passes), (Some("quorum"), true), (Some("classic"), true)];
            assert_eq!(predictions.len(), kinds.len());
            for ((kind, passes), prediction) in kinds.into_iter().zip(predictions) {
                assert_eq!(redeclares(&host, "orders", kind).await?, passes, "{choice:?} {kind:?}");
                assert_eq!(prediction.measured.starts_with("succeeds"), passes, "{prediction:?}");
            }
            assert_eq!(finding(&plan, "redeclare-fails", Severity::Warning).is_err(), untyped_passes);
            assert_eq!(redeclares(&host, "local", None).await?, classic_passes);
            match finding(&plan, "default-type-breaks-classic", Severity::Warning) {
                Ok(warning) => assert_eq!((names(&warning), classic_passes), (vec!["local"], false)),
                Err(_) => assert!(classic_passes),
            }

            let metadata = host.management.get(&path).await?;
            assert_eq!(metadata["description"], "The shop's queues");
            assert_eq!(metadata["tags"], json!(["eu", "live"]));
            assert_eq!(metadata["default_queue_type"].as_str().filter(|kind| *kind != "undefined"), default);
        }
        Ok(())
    });
}

/// Gives the host the default that sending back what `GET /api/vhosts` shows would. RabbitMQ 3.12 could declare
/// nothing under it, so there the queues get the argument as if they had been.
async fn set_undefined(cluster: &Cluster, host: &Vhost) -> Result<()> {
    let expression = format!(
        r#"Host = <<{:?}>>,
           Mark = fun(Q) -> amqqueue:set_arguments(Q, [{{<<"x-queue-type">>, longstr, <<"undefined">>}}]) end,
           [rabbit_amqqueue:update(amqqueue:get_name(Q), Mark)
            || Q <- rabbit_amqqueue:list(Host), amqqueue:is_classic(Q)],
           Text = case rabbit_misc:version() of "3.12" ++ _ -> undefined; _ -> <<"undefined">> end,
           rabbit_db_vhost:merge_metadata(Host, #{{default_queue_type => Text}})."#,
        host.name
    );
    cluster.nodes[0].eval(&expression).await.map(drop)
}

#[test]
fn a_default_of_the_text_undefined_breaks_no_redeclaration() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.mirror("^orders$").await?;
        let (orders, local) = (host.load("orders", 5, 64).await?, host.load("local", 5, 64).await?);
        set_undefined(cluster, &host).await?;
        if without_agents() {
            return needs_agents(cluster, &host, &[], "undefined-type").await;
        }
        for command in [&["migrate", "--vhost", &host.name, "--yes"][..], &["rollback", "--yes"]] {
            cluster.quorate(command).await?.exited(0)?;
            for queue in ["orders", "local"] {
                assert!(redeclares(&host, queue, None).await?, "{queue} after {command:?}");
            }
        }
        host.expect("orders", "classic", &orders).await?;
        host.expect("local", "classic", &local).await
    });
}

#[test]
fn the_check_names_a_wiped_default_queue_type_and_its_command_restores_it() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.mirror("^orders$").await?;
        host.load("orders", 0, 0).await?;
        host.load("local", 0, 0).await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;
        for is_text in [false, true] {
            assert_eq!(plan(cluster, &host, &[]).await?.findings, []);
            match is_text {
                false => host.management.put(&["vhosts", &host.name], json!({"description": "Edited"})).await?,
                true => set_undefined(cluster, &host).await?,
            }
            assert!(!redeclares(&host, "orders", None).await?);
            let wiped = finding(&plan(cluster, &host, &[]).await?, "no-default-type", Severity::Warning)?;
            let followed = follow(cluster, &wiped.remedy).await;
            if is_text && without_agents() {
                assert!(followed.is_err_and(|error| error.to_string().contains("undefined-type")));
                break;
            }
            followed?;
            assert!(redeclares(&host, "orders", None).await? && redeclares(&host, "local", None).await?);
        }
        Ok(())
    });
}

#[test]
fn a_node_wide_default_of_quorum_changes_neither_a_run_nor_its_rollback() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        let orders = host.load("orders", 5, 64).await?;
        let set = "rpc:multicall(application, set_env, [rabbit, default_queue_type, rabbit_quorum_queue]).";
        cluster.nodes[0].eval(set).await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;
        assert!(redeclares(&host, "orders", None).await?);
        cluster.quorate(&["rollback", "--yes"]).await?.exited(0)?;
        assert!(redeclares(&host, "orders", None).await?);
        host.expect("orders", "classic", &orders).await?;
        cluster.nodes[0].eval("rpc:multicall(application, unset_env, [rabbit, default_queue_type]).").await.map(drop)
    });
}

#[test]
fn the_plan_warns_tools_that_manage_queues_of_the_argument_that_changes() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.load("orders", 0, 0).await?;
        let checked = cluster.check(&host, &[]).await?.exited(0)?;
        checked.says("gains the argument x-queue-type. If Terraform, Ansible or the Kubernetes topology operator")?;
        assert_eq!(host.queue("orders").await?["arguments"], json!({}));
        cluster.migrate(&host, &[]).await?.exited(0)?;
        assert_eq!(host.queue("orders").await?["arguments"], json!({"x-queue-type": "quorum"}));
        Ok(())
    });
}
