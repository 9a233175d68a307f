//! A run with nothing in its way.

use quorate_tests::Shape;

use crate::runner::{disposable, shared};

#[test]
fn a_host_is_migrated_with_either_stage() {
    shared(async |cluster| {
        for staging in ["spool", "queue"] {
            let host = cluster.vhost().await?;
            let orders = host.load("orders", 2000, 1024).await?;
            host.load("idle", 0, 0).await?;
            let topology = host.topology().await?;

            cluster.migrate(&host, &["--staging", staging]).await?.exited(0)?;

            host.expect("orders", "quorum", &orders).await?;
            host.expect("idle", "quorum", &[]).await?;
            host.expect_topology(&topology).await?;
        }
        Ok(())
    });
}

#[test]
fn a_cluster_of_one_node_is_migrated() {
    disposable(Shape { nodes: 1, ..Shape::default() }, async |cluster| {
        let host = cluster.vhost().await?;
        let orders = host.load("orders", 2000, 1024).await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;
        host.expect("orders", "quorum", &orders).await
    });
}
