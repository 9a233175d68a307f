use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use quorate_core::journal::RunState;
use quorate_core::model;
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::{Command, Entry, RunStatus, Started, Stopped, Verb};
use rusqlite::Connection;

use super::pruning::{KEPT_FOR, NEWEST_KEPT, prune};
use super::sqlite::FORMAT_VERSION;
use super::*;
use crate::clock;

/// Written by release 0.2.0, for one completed migration of five messages.
const FORMAT_1: &[u8] = include_bytes!("format-1.sqlite");

/// A run that moved nothing.
fn ended(run: &str, status: RunStatus) -> Vec<Entry> {
    let started = Event::Started(Started { run_id: run.into(), ..Started::default() });
    vec![
        model::entry(1, clock::now(), started),
        model::entry(1, clock::now(), Event::Stopped(Stopped { status: status.into(), ..Stopped::default() })),
    ]
}

/// A run that migrated a queue of this virtual host.
async fn migration(run: &str, vhost: &str) -> Vec<Entry> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("journal.sqlite"), FORMAT_1).unwrap();
    let store = Store::open(directory.path()).unwrap();
    let mut entries = store.read(&runs(&store).await[0]).await.unwrap();
    let Some(Event::Started(started)) = &mut entries[0].event else { panic!("it does not begin with its start") };
    (started.run_id, started.vhost) = (run.into(), vhost.into());
    entries
}

async fn runs(store: &Store) -> Vec<String> {
    store.heads().await.unwrap().into_iter().map(|head| head.run_id).collect()
}

async fn add_newer_runs(store: &Store, count: usize) {
    for run in (0..count).map(|number| format!("z-{number:03}")) {
        store.write(&run, 0, ended(&run, RunStatus::Completed)).await.unwrap();
    }
}

fn long_after() -> SystemTime {
    SystemTime::now() + KEPT_FOR + Duration::from_secs(60)
}

#[tokio::test]
async fn a_late_repeat_or_an_older_lease_cannot_shorten_a_journal() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    let entries = ended("run", RunStatus::Completed);
    store.write("run", 0, entries.clone()).await.unwrap();

    store.write("run", 0, entries[..1].into()).await.unwrap();
    let older = vec![Entry { epoch: 0, ..entries[0].clone() }];
    assert!(matches!(store.write("run", 0, older).await, Err(StoreError::Superseded(_))));
    assert!(matches!(store.write("run", 99, entries.clone()).await, Err(StoreError::Gap(..))));
    assert_eq!(store.read("run").await.unwrap(), entries);

    let later = vec![Entry { epoch: 2, ..entries[0].clone() }];
    store.write("run", 0, later.clone()).await.unwrap();
    assert_eq!(store.read("run").await.unwrap(), later);
}

#[tokio::test]
async fn a_store_is_private_checksummed_and_versioned() {
    let directory = tempfile::tempdir().unwrap();
    let state = directory.path().join("state");
    let store = Store::open(&state).unwrap();
    store.write("run", 0, ended("run", RunStatus::Completed)).await.unwrap();
    assert!(matches!(Store::open(&state), Err(StoreError::InUse(_))));
    for file in fs::read_dir(&state).unwrap() {
        assert_eq!(file.unwrap().metadata().unwrap().permissions().mode() & 0o077, 0);
    }

    let database = Connection::open(state.join("journal.sqlite")).unwrap();
    database.execute("UPDATE entries SET entry = x'0802' WHERE position = 1", []).unwrap();
    assert!(matches!(store.read("run").await, Err(StoreError::Damaged(_, 1))));

    drop(store);
    database.pragma_update(None, "user_version", FORMAT_VERSION + 1).unwrap();
    assert!(matches!(Store::open(&state), Err(StoreError::Version(format, _)) if format == FORMAT_VERSION + 1));
}

#[tokio::test]
async fn a_journal_of_format_1_opens_whole_and_takes_the_present_format() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("journal.sqlite");
    fs::write(&path, FORMAT_1).unwrap();
    let contents = || {
        let database = Connection::open(&path).unwrap();
        let rows = ["entries", "heads", "settings"].map(|table| {
            let mut query = database.prepare(&format!("SELECT * FROM {table}")).unwrap();
            query.query_map([], |row| Ok(format!("{row:?}"))).unwrap().map(Result::unwrap).collect::<Vec<_>>()
        });
        let mut query = database.prepare("SELECT entry FROM entries").unwrap();
        let entries: Vec<Vec<u8>> = query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
        (database.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0)).unwrap(), (rows, entries))
    };
    let (format, before) = contents();
    assert_eq!(format, 1);
    for _ in 0..2 {
        let store = Store::open(directory.path()).unwrap();
        let head = store.heads().await.unwrap().remove(0);
        let entries = store.read(&head.run_id).await.unwrap();
        assert_eq!((entries.len(), RunState::replay(&entries).status()), (before.1.len(), RunStatus::Completed));
        assert!(!store.has_pruned(&head).await.unwrap());
        assert_eq!(contents(), (FORMAT_VERSION, before.clone()));
    }
}

#[tokio::test]
async fn only_old_runs_that_nothing_depends_on_are_pruned() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    for (run, entries) in [
        ("a-superseded", migration("a-superseded", "shop").await),
        ("b-last-of-shop", migration("b-last-of-shop", "shop").await),
        ("c-last-of-mail", migration("c-last-of-mail", "mail").await),
        ("d-running", ended("d-running", RunStatus::Completed)[..1].into()),
        ("e-half-undone", ended("e-half-undone", RunStatus::RollbackPending)),
        ("f-spooled", ended("f-spooled", RunStatus::Completed)),
        ("g-damaged", ended("g-damaged", RunStatus::Completed)),
        ("h-idle", ended("h-idle", RunStatus::Completed)),
    ] {
        store.write(run, 0, entries).await.unwrap();
    }
    let (spool, database) = (directory.path().join("spool/f-spooled.1.0"), directory.path().join("journal.sqlite"));
    fs::create_dir_all(&spool).unwrap();
    let database = Connection::open(database).unwrap();
    database.execute("UPDATE entries SET checksum = 0 WHERE run = 'g-damaged'", []).unwrap();
    prune(&store, long_after()).await.unwrap();
    assert_eq!(runs(&store).await.len(), 8, "the newest stay however old they are");

    add_newer_runs(&store, NEWEST_KEPT).await;
    prune(&store, long_after()).await.unwrap();
    let kept = ["b-last-of-shop", "c-last-of-mail", "d-running", "e-half-undone", "f-spooled", "g-damaged", "z-000"];
    assert_eq!(runs(&store).await[..7], kept);
    assert_eq!(store.read("h-idle").await.unwrap(), []);

    fs::remove_dir(spool).unwrap();
    prune(&store, long_after()).await.unwrap();
    assert!(!runs(&store).await.contains(&"f-spooled".into()));
}

#[tokio::test]
async fn a_batch_of_hundreds_of_runs_stays_until_it_is_old() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    add_newer_runs(&store, 300).await;
    prune(&store, long_after() - Duration::from_secs(3600)).await.unwrap();
    assert_eq!(runs(&store).await.len(), 300);
    prune(&store, long_after()).await.unwrap();
    assert_eq!(runs(&store).await.len(), NEWEST_KEPT);
}

#[tokio::test]
async fn a_pruned_run_comes_back_for_a_rollback_but_not_from_a_copy_that_missed_its_end() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    let entries = ended("run", RunStatus::Completed);
    store.write("run", 0, entries.clone()).await.unwrap();
    let head = store.heads().await.unwrap().remove(0);
    store.forget(head.clone()).await.unwrap();

    let command =
        |verb: Verb| model::entry(2, clock::now(), Event::Command(Command { verb: verb.into(), ..Command::default() }));
    for stale in [entries[..1].into(), vec![entries[0].clone(), command(Verb::Resume)]] {
        assert!(matches!(store.write("run", 0, stale).await, Err(StoreError::Pruned(_))));
    }
    let undone = [entries, vec![command(Verb::Rollback)]].concat();
    store.write("run", 0, undone.clone()).await.unwrap();
    assert!(!store.has_pruned(&head).await.unwrap());
    // It has grown since it was judged.
    store.forget(head).await.unwrap();
    assert_eq!(store.read("run").await.unwrap(), undone);
}
