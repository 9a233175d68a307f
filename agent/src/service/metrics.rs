//! The agent's Prometheus metrics.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Extension, State};
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get};
use quorate_core::journal::RunState;
use quorate_engine::store::{Journals, StoreError};
use quorate_proto::v1::{JournalHead, NodeHealth};
use quorate_service::metrics::Gauges;
use quorate_service::transport::{Caller, Need};
use tokio::sync::Mutex;

use super::Agent;

struct Metrics {
    agent: Arc<Agent>,
    /// By run, so that a scrape replays only the journals that have grown.
    fences: Mutex<BTreeMap<String, Fence>>,
}

struct Fence {
    head: JournalHead,
    vhost: String,
    up: bool,
}

pub fn route(agent: Arc<Agent>) -> MethodRouter {
    get(scrape).with_state(Arc::new(Metrics { agent, fences: Mutex::default() }))
}

async fn scrape(
    State(metrics): State<Arc<Metrics>>,
    caller: Option<Extension<Caller>>,
) -> Result<Gauges, (StatusCode, String)> {
    let caller = caller.ok_or((StatusCode::UNAUTHORIZED, "give a token or a viewer's certificate".into()))?;
    caller.may(Need::Read).map_err(|refusal| (StatusCode::FORBIDDEN, refusal.message().into()))?;
    let mut gauges = Gauges::default();
    let node = metrics.agent.executor.node().await;
    gauges.set("agent_ready", "Whether the node runs without an alarm", &[("node", &node.name)], node.ready);
    if let Some(health) = &node.health {
        add_health(&mut gauges, health);
    }
    let mut fences = metrics.fences.lock().await;
    let refreshed = refresh(&mut fences, &*metrics.agent.store).await;
    refreshed.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    for (_, (run, fence)) in fences.iter().rev().enumerate().filter(|(age, (_, fence))| *age == 0 || fence.up) {
        let labels = [("vhost", fence.vhost.as_str()), ("run", run)];
        gauges.set("agent_fenced", "Whether this agent's journal says that clients are kept out", &labels, fence.up);
    }
    Ok(gauges)
}

fn add_health(gauges: &mut Gauges, health: &NodeHealth) {
    for (name, disk) in [("data", &health.data_disk), ("state", &health.state_disk)] {
        if let Some(disk) = disk {
            gauges.set("agent_disk_free_bytes", "Free space", &[("disk", name)], disk.free_bytes as f64);
        }
    }
    gauges.set("agent_broker_memory_bytes", "Memory that the broker uses", &[], health.memory_used as f64);
    gauges.set("agent_broker_memory_limit_bytes", "The broker's high watermark", &[], health.memory_limit as f64);
    for alarm in ["memory", "disk"] {
        let raised = health.alarms.iter().any(|raised| raised == alarm);
        gauges.set("agent_broker_alarm", "Whether the node has raised this alarm", &[("alarm", alarm)], raised);
    }
}

async fn refresh(fences: &mut BTreeMap<String, Fence>, store: &dyn Journals) -> Result<(), StoreError> {
    let heads = store.heads().await?;
    fences.retain(|run, _| heads.binary_search_by(|head| head.run_id.cmp(run)).is_ok());
    for head in heads {
        if fences.get(&head.run_id).is_none_or(|known| known.head != head) {
            let state = RunState::replay(&store.read(&head.run_id).await?);
            let up = state.passes.last().is_some_and(|pass| pass.is_fenced());
            fences.insert(head.run_id.clone(), Fence { head, vhost: state.started.vhost, up });
        }
    }
    Ok(())
}
