//! Runs the tests one after another, on one cluster for as long as they want the same shape.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::Result;
use quorate_tests::{Binaries, Cluster, Management, Shape, USERNAME, eventually};
use tokio::runtime::Runtime;

static IDLE: Mutex<Option<(Shape, Cluster)>> = Mutex::new(None);

pub static BINARIES: LazyLock<Binaries> = LazyLock::new(|| {
    match std::env::var_os("QUORATE_TEST_BINARIES") {
        Some(directory) => Binaries::in_directory(Path::new(&directory)),
        None => Binaries::with_failpoints(),
    }
    .expect("the binaries under test")
});

/// Runs a test on three nodes, with Quorate ready.
///
/// Afterwards its virtual hosts and users are deleted, and whatever it stopped or relaunched is started as usual.
/// It must undo any other change, and leave no run unfinished.
pub fn shared(test: impl AsyncFnOnce(&mut Cluster) -> Result<()>) {
    run(Shape::default(), true, test);
}

/// Runs a test on a cluster that no later test gets, so it may ruin it. A boot is slow: prefer [`shared`].
pub fn disposable(shape: Shape, test: impl AsyncFnOnce(&mut Cluster) -> Result<()>) {
    run(shape, false, test);
}

fn run(shape: Shape, reuse: bool, test: impl AsyncFnOnce(&mut Cluster) -> Result<()>) {
    let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
    let runtime = Runtime::new().expect("a runtime");
    let mut cluster = match idle.take_if(|(other, _)| *other == shape) {
        Some((_, cluster)) => cluster,
        None => runtime.block_on(Cluster::start(&BINARIES, &shape)).unwrap_or_else(|error| panic!("{error:?}")),
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(test(&mut cluster))));
    // Ends the clients and feeds that the test left running.
    drop(runtime);

    // Nothing is known of a cluster after a failure, so the next test boots its own.
    let outcome = match outcome {
        Ok(Ok(())) if reuse => Ok(Runtime::new().expect("a runtime").block_on(tidy(&mut cluster))),
        other => other,
    };
    if !matches!(outcome, Ok(Ok(()))) {
        eprintln!("{}", cluster.log_tails());
    }
    match outcome {
        Ok(Ok(())) if reuse => *idle = Some((shape, cluster)),
        Ok(Ok(())) => {}
        Ok(Err(error)) => panic!("{error:?}"),
        Err(panic) => resume_unwind(panic),
    }
}

async fn tidy(cluster: &mut Cluster) -> Result<()> {
    cluster.restore().await?;
    // With no agents, Quorate may just then be deleting the virtual host of its lock.
    eventually("the cluster to be tidy", async || remove_hosts_and_users(cluster.management()).await).await
}

async fn remove_hosts_and_users(management: &Management) -> Result<()> {
    for (kind, kept) in [("vhosts", "/"), ("users", USERNAME)] {
        for object in management.list(&[kind]).await? {
            if let Some(name) = object["name"].as_str().filter(|&name| name != kept) {
                management.delete(&[kind, name]).await?;
            }
        }
    }
    Ok(())
}
