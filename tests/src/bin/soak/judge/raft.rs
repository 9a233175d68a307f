//! The health of the quorum queues' leaders.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::time::{Duration, Instant};

use anyhow::Result;
use quorate_proto::v1::QueueStatus;

use super::Judge;
use crate::trial::Direction;

/// Far longer than an election takes once every node is back.
const ELECTION: Duration = Duration::from_secs(20);

impl Judge<'_> {
    /// The quorum queues that get no leader after an outage. Without one, reading a queue shows that it has a leader.
    pub(super) async fn leaderless(&self) -> Result<Vec<String>> {
        if self.history.outage.is_none() {
            return Ok(Vec::new());
        }
        let expression = format!(
            "[binary_to_atom(element(4, amqqueue:get_name(Q)))
              || Q <- rabbit_amqqueue:list(<<\"{}\">>), amqqueue:get_type(Q) =:= rabbit_quorum_queue,
                 element(1, ra:consistent_query(amqqueue:get_pid(Q), fun erlang:is_tuple/1, 500)) =/= ok].",
            self.scene.host().name
        );
        let started = Instant::now();
        loop {
            let list = self.cluster.nodes[0].eval(&expression).await?;
            let names = list.split(|letter: char| "[],'".contains(letter) || letter.is_whitespace());
            let names: Vec<_> = names.filter(|name| !name.is_empty()).map(String::from).collect();
            if names.is_empty() || started.elapsed() > ELECTION {
                return Ok(names);
            }
        }
    }

    /// The completed quorum queues whose leader's process has crashed, by the brokers' logs.
    pub(super) fn crashed_leaders(&self) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        if self.trial.direction == Direction::Rollback {
            return Ok(problems);
        }
        for (node, &length) in self.cluster.nodes.iter().zip(&self.scene.log_lengths) {
            let (mut file, mut log) = (File::open(&node.process.log_file)?, Vec::new());
            file.seek(SeekFrom::Start(length))?;
            file.read_to_end(&mut log)?;
            let log = String::from_utf8_lossy(&log);
            for queue in self.report.queues.iter().filter(|queue| queue.status() == QueueStatus::Completed) {
                let crash = leader_crash(&log, &format!("{}_{}", self.scene.host().name, queue.name));
                if let Some(crash) = crash.filter(|_| self.deed(|deed| deed.deleted(&queue.name)).is_none()) {
                    problems.push(format!("the leader of {} crashed on {}:\n{crash}", queue.name, node.name));
                }
            }
        }
        Ok(problems)
    }
}

/// The reason in the first report of a crash of the Raft member `member` while it was the leader.
fn leader_crash(log: &str, member: &str) -> Option<String> {
    log.split("** State machine ").skip(1).find_map(|report| {
        let report = report.strip_prefix(&format!("'{member}' terminating"))?;
        let (_, state) = report.split_once("** When server state")?;
        let (state, reason) = state.split_once("** Reason for termination")?;
        state.contains("{raft_state,leader}").then(|| reason.lines().take(12).collect::<Vec<_>>().join("\n"))
    })
}
