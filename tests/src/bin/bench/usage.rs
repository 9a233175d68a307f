//! The memory and processor time of the cluster's processes.

use std::fs;
use std::time::Duration;

use quorate_tests::{Cluster, Process, peak_memory};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

#[derive(Clone, Copy)]
pub struct Usage {
    /// Peak resident memory, in MiB. Only Linux tells.
    pub agent_memory: Option<f64>,
    pub coordinator_memory: Option<f64>,
    /// Percent of the processor time of brokers, agents and coordinator together.
    pub agents_share: f64,
    pub coordinator_share: f64,
}

/// Processor milliseconds so far of the brokers, the agents and the coordinator.
pub struct Meter([u64; 3]);

impl Meter {
    pub fn start(cluster: &Cluster) -> Self {
        for pid in cluster.agents.iter().chain([&cluster.coordinator]).flat_map(Process::pid) {
            // Resets the peak. Where that fails, the figure also covers earlier measurements.
            let _ = fs::write(format!("/proc/{pid}/clear_refs"), "5");
        }
        Self::read(cluster)
    }

    fn read(cluster: &Cluster) -> Self {
        let brokers = cluster.nodes.iter().map(|node| &node.process);
        Self([processor_time(brokers), processor_time(&cluster.agents), processor_time([&cluster.coordinator])])
    }

    pub fn stop(self, cluster: &Cluster) -> Usage {
        let now = Self::read(cluster);
        let [brokers, agents, coordinator] = [0, 1, 2].map(|part| now.0[part].saturating_sub(self.0[part]) as f64);
        let percent = (brokers + agents + coordinator) / 100.0;
        Usage {
            agent_memory: cluster.agents.iter().flat_map(Process::pid).filter_map(peak_memory).reduce(f64::max),
            coordinator_memory: cluster.coordinator.pid().ok().and_then(peak_memory),
            agents_share: agents / percent,
            coordinator_share: coordinator / percent,
        }
    }
}

/// How many alarms the nodes have logged so far.
pub fn alarms(cluster: &Cluster) -> usize {
    cluster.nodes.iter().map(|node| node.process.log().matches("resource limit alarm set").count()).sum()
}

/// Lets the brokers finish with the load and with the previous measurement, for ten seconds at most.
pub async fn wait_until_idle(cluster: &Cluster) {
    for _ in 0..50 {
        let before = Meter::read(cluster).0[0];
        tokio::time::sleep(Duration::from_millis(200)).await;
        if Meter::read(cluster).0[0].saturating_sub(before) <= 30 {
            break;
        }
    }
}

fn processor_time<'a>(processes: impl IntoIterator<Item = &'a Process>) -> u64 {
    let pids: Vec<_> = processes.into_iter().flat_map(Process::pid).map(Pid::from_u32).collect();
    let mut system = System::new().expect("the benchmark needs a system whose processes can be read");
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_cpu();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&pids), false, wanted);
    pids.iter().filter_map(|&pid| system.process(pid)).map(sysinfo::Process::accumulated_cpu_time).sum()
}
