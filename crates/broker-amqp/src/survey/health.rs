//! A node's health, from its statistics. Its settings do not show there.

use std::collections::BTreeSet;

use quorate_core::planner::parse_release;
use quorate_proto::v1::{Disk, NodeHealth};
use serde::Deserialize;
use serde_json::Value as Json;

use crate::management::{ApiError, Management, found};

const COLUMNS: &str = "columns=running,being_drained,applications,enabled_plugins,partitions,db_dir,disk_free,\
                       disk_free_limit,disk_free_alarm,mem_used,mem_limit,mem_alarm";

/// A figure is text where its monitor is off, and all are missing where statistics are.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Row {
    running: bool,
    being_drained: bool,
    applications: Vec<Application>,
    enabled_plugins: Vec<String>,
    partitions: Vec<String>,
    db_dir: String,
    disk_free: Json,
    disk_free_limit: Json,
    disk_free_alarm: bool,
    mem_used: Json,
    mem_limit: Json,
    mem_alarm: bool,
}

#[derive(Deserialize)]
struct Application {
    name: String,
    version: String,
}

pub async fn read(api: &Management, node: &str) -> Result<NodeHealth, ApiError> {
    let Some(row) = found(api.query::<Row>(&["nodes", node], COLUMNS).await)?.filter(|row| row.running) else {
        return Err(ApiError::Unreachable(format!("{node} is not running: start it")));
    };
    let broker_version = match row.applications.iter().find(|application| application.name == "rabbit") {
        Some(broker) => broker.version.clone(),
        None => api.broker_version().await?,
    };
    let is_3_13 = matches!(parse_release(&broker_version), Some([3, 13, _]));
    let death_counts_restart = is_3_13 && death_counts_restart(api).await?;
    let alarms = [("memory", row.mem_alarm), ("disk", row.disk_free_alarm)].into_iter().filter(|(_, is_on)| *is_on);
    // Those that run can be as they were in mid-boot, and those that are enabled leave out what they depend on.
    let applications = row.applications.into_iter().map(|application| application.name);
    let plugins: BTreeSet<_> = applications.chain(row.enabled_plugins).collect();
    let (memory_used, memory_limit) = row.mem_used.as_u64().zip(row.mem_limit.as_u64()).unwrap_or_default();
    Ok(NodeHealth {
        broker_version,
        data_disk: row.disk_free.as_u64().map(|free_bytes| Disk { path: row.db_dir, free_bytes, total_bytes: 0 }),
        disk_free_limit: row.disk_free_limit.as_u64().unwrap_or_default(),
        memory_used,
        memory_limit,
        alarms: alarms.map(|(name, _)| name.into()).collect(),
        partitions: row.partitions,
        in_maintenance: row.being_drained,
        plugins: plugins.into_iter().filter(|name| name.starts_with("rabbitmq_")).collect(),
        death_counts_restart,
        from_outside: true,
        ..NodeHealth::default()
    })
}

async fn death_counts_restart(api: &Management) -> Result<bool, ApiError> {
    #[derive(Deserialize)]
    struct Flag {
        name: String,
        state: String,
    }
    let flags: Vec<Flag> = match api.get_always("feature-flags").await {
        // Only an administrator may ask, and no other login gets a plan.
        Err(ApiError::Denied(_)) => return Ok(false),
        other => other?,
    };
    let is_on = |name| flags.iter().any(|flag| flag.name == name && flag.state == "enabled");
    Ok(is_on("message_containers") && !is_on("message_containers_deaths_v2"))
}
