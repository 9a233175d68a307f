//! The journals against a loopback stand-in for the broker's global parameters.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use quorate_core::model::{entry, halted};
use quorate_engine::store::Journals;
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::{Entry, Stopped};
use quorate_service::settings::Credentials;
use serde_json::{Value, json};

use super::BrokerJournals;
use super::journal::PART_BYTES;
use super::part::PREFIX;
use crate::{Management, Trust};

const RUN: &str = "20270104T120000000-00aa";

#[derive(Default)]
struct Broker {
    parameters: Mutex<BTreeMap<String, Value>>,
    changes: AtomicUsize,
    /// It then stores a parameter, and answers with an error.
    loses_replies: AtomicBool,
}

impl Broker {
    async fn start() -> Result<(Arc<Self>, impl Fn() -> BrokerJournals)> {
        type Shared = State<Arc<Broker>>;
        let list = async |State(broker): Shared| {
            Json(Value::from_iter(broker.parameters().keys().map(|name| json!({ "name": name }))))
        };
        let show = async |State(broker): Shared, Path(name): Path<String>| {
            broker.parameters().get(&name).cloned().map(Json).ok_or(StatusCode::NOT_FOUND)
        };
        let set = async |State(broker): Shared, Path(name): Path<String>, Json(body): Json<Value>| {
            broker.changes.fetch_add(1, Ordering::Relaxed);
            broker.parameters().insert(name, body);
            if broker.loses_replies.load(Ordering::Relaxed) { StatusCode::GONE } else { StatusCode::CREATED }
        };
        let clear = async |State(broker): Shared, Path(name): Path<String>| {
            broker.changes.fetch_add(1, Ordering::Relaxed);
            broker.parameters().remove(&name);
        };
        let broker = Arc::new(Self::default());
        let routes = Router::new()
            .route("/api/global-parameters", get(list))
            .route("/api/global-parameters/{name}", get(show).put(set).delete(clear))
            .with_state(broker.clone());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(async { axum::serve(listener, routes).await });
        let login = Credentials { username: "user".into(), password: "password".into() };
        let management = Management::new("--broker", &url, Trust::default(), login)?;
        Ok((broker, move || BrokerJournals::new(management.clone())))
    }

    fn parameters(&self) -> MutexGuard<'_, BTreeMap<String, Value>> {
        self.parameters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn parts(&self) -> Vec<String> {
        self.parameters().keys().filter(|name| name.starts_with(PREFIX)).cloned().collect()
    }
}

fn entries(epoch: u64, count: usize, size: usize) -> Vec<Entry> {
    (0..count).map(|number| entry(epoch, Default::default(), halted(format!("{number}{}", "x".repeat(size))))).collect()
}

/// Claims the journals, and writes each entry by itself.
async fn written(journals: BrokerJournals, entries: &[Entry]) -> Result<BrokerJournals> {
    journals.claim().await?;
    for (position, entry) in (0..).zip(entries) {
        journals.write(RUN, position, vec![entry.clone()]).await?;
    }
    Ok(journals)
}

async fn read(journals: BrokerJournals) -> Result<Vec<Entry>> {
    journals.refresh().await?;
    Ok(journals.read(RUN).await?)
}

#[tokio::test]
async fn a_reader_follows_the_writer_and_a_repeated_write_changes_nothing() -> Result<()> {
    let (broker, process) = Broker::start().await?;
    let (all, reader) = (entries(1, 80, 10), process());
    let writer = written(process(), &[]).await?;
    for length in 1..=all.len() {
        writer.write(RUN, 0, all[..length].into()).await?;
        writer.tidy().await?;
        let changes = broker.changes.load(Ordering::Relaxed);
        writer.share().write(RUN, 0, all[..length].into()).await?;
        reader.refresh().await?;
        assert_eq!(reader.read(RUN).await?, all[..length]);
        assert_eq!(broker.changes.load(Ordering::Relaxed), changes);
    }
    assert!(broker.parts().len() < 40);
    assert!(reader.write(RUN, 80, entries(1, 1, 0)).await.is_err());
    assert!(writer.write(RUN, 81, entries(1, 1, 0)).await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_write_whose_reply_was_lost_is_made_again() -> Result<()> {
    let ((broker, process), all) = (Broker::start().await?, entries(1, 4, 10));
    let writer = written(process(), &all[..2]).await?;
    broker.loses_replies.store(true, Ordering::Relaxed);
    assert!(writer.write(RUN, 2, all[2..3].into()).await.is_err());
    broker.loses_replies.store(false, Ordering::Relaxed);
    writer.write(RUN, 2, all[2..].into()).await?;
    assert_eq!(read(process()).await?, all);
    Ok(())
}

#[tokio::test]
async fn what_the_broker_loses_is_written_again() -> Result<()> {
    let ((broker, process), all) = (Broker::start().await?, entries(1, 4, 10));
    let writer = written(process(), &all[..3]).await?;
    for lost in broker.parts() {
        broker.parameters().remove(&lost);
        writer.tidy().await?;
        assert_eq!(read(process()).await?, all[..3]);
    }
    broker.parameters().retain(|name, _| !name.starts_with(PREFIX));
    writer.write(RUN, 3, all[3..].into()).await?;
    assert_eq!(read(process()).await?, all);

    broker.parameters().clear();
    assert!(writer.tidy().await.is_err() && !writer.is_claimed().await);
    writer.claim().await?;
    assert_eq!(read(process()).await?, all);
    Ok(())
}

#[tokio::test]
async fn a_gap_or_a_changed_part_is_never_a_shorter_journal() -> Result<()> {
    let (broker, process) = Broker::start().await?;
    written(process(), &entries(1, 3, 10)).await?;
    let parts = broker.parts();
    let sound = broker.parameters().clone();
    for (index, name) in parts.iter().enumerate() {
        let other = sound[&parts[(index + 1) % parts.len()]].clone();
        for value in [other, json!({"value": "text"}), json!({"value": {"format": 2}})] {
            broker.parameters().insert(name.clone(), value);
            assert!(read(process()).await.is_err());
        }
        broker.parameters().remove(name);
        assert_eq!(read(process()).await.is_err(), index + 1 < parts.len(), "without {name}");
        *broker.parameters() = sound.clone();
    }
    Ok(())
}

#[tokio::test]
async fn a_displaced_writer_cannot_change_the_journal() -> Result<()> {
    let ((_, process), shared) = (Broker::start().await?, entries(1, 2, 10));
    let (first, second) = (written(process(), &shared).await?, written(process(), &[]).await?);
    second.write(RUN, 2, entries(2, 1, 5)).await?;
    assert!(first.write(RUN, 2, entries(1, 9, 7)).await.is_err() && first.is_claimed_by_another().await?);
    let latest = [shared, entries(2, 1, 5)].concat();
    assert_eq!(read(process()).await?, latest);

    second.release().await?;
    first.claim().await?;
    assert_eq!(first.read(RUN).await?, latest);
    Ok(())
}

#[tokio::test]
async fn a_large_run_is_stored_in_parts_merged_when_it_stops_and_pruned_whole() -> Result<()> {
    let (broker, process) = Broker::start().await?;
    let stopped = entry(1, Default::default(), Event::Stopped(Stopped::default()));
    let all = [entries(1, 1, PART_BYTES as usize), entries(1, 5, 1000), vec![stopped]].concat();
    written(process(), &all).await?.release().await?;
    assert_eq!(broker.parameters().len(), 2);
    assert_eq!(read(process()).await?, all);

    let parts = broker.parts();
    let sound = broker.parameters().clone();
    for name in &parts {
        broker.parameters().remove(name);
        assert!(read(process()).await.is_err(), "without {name}");
        *broker.parameters() = sound.clone();
    }
    let pruner = written(process(), &[]).await?;
    pruner.forget(pruner.heads().await?.remove(0)).await?;
    broker.parameters().remove(&parts[0]);
    assert_eq!(read(process()).await?, []);
    pruner.release().await?;
    assert!(broker.parameters().is_empty());
    Ok(())
}
