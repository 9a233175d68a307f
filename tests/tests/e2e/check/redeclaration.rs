//! Clients that declare their queues again after a run.

use anyhow::Result;
use quorate_proto::v1::Severity;
use quorate_tests::{Vhost, table, text};
use serde_json::json;

use super::{finding, names, plan};
use crate::runner::shared;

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
