use quorate_core::model;
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::{Started, Stopped};

use super::*;
use crate::clock;
use crate::store::Store;

#[tokio::test]
async fn an_old_run_is_pruned_once_no_agent_holds_it_and_is_not_fetched_again() {
    let directory = tempfile::tempdir().unwrap();
    let store = Arc::new(Store::open(directory.path()).unwrap());
    for number in 0..103 {
        let run_id = format!("run-{number:03}");
        let started = Event::Started(Started { run_id: run_id.clone(), ..Started::default() });
        let stopped = Event::Stopped(Stopped { status: RunStatus::Completed.into(), ..Stopped::default() });
        store
            .write(&run_id, 0, vec![model::entry(1, clock::now(), started), model::entry(1, clock::now(), stopped)])
            .await
            .unwrap();
    }
    let (heads, registry) = (store.heads().await.unwrap(), Registry::load(store.clone(), clock::now).await.unwrap());
    registry.prune(&HashSet::new(), SystemTime::now()).await.unwrap();
    assert_eq!(registry.all().len(), 103);

    let next_year = SystemTime::now() + Duration::from_secs(365 * 24 * 3600);
    registry.prune(&HashSet::from(["run-001"]), next_year).await.unwrap();
    for registry in [registry, Registry::load(store.clone(), clock::now).await.unwrap()] {
        let oldest: Vec<_> = registry.all().iter().take(2).map(|log| log.id.clone()).collect();
        assert_eq!(oldest, ["run-001", "run-003"]);
    }
    assert!(store.has_pruned(&JournalHead { length: 1, ..heads[0].clone() }).await.unwrap());
    assert!(!store.has_pruned(&heads[1]).await.unwrap());
}
