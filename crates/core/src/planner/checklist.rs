//! Sums findings up as named system checks.

use quorate_proto::v1::{CheckStatus, Finding, Inventory, Severity, SystemCheck};

use super::causes::{self as c, Cause, Effect};

/// Which checks a plan made.
#[derive(Clone, Copy, PartialEq)]
pub enum Checklist {
    Migration,
    Rollback,
    /// The cluster could not be read.
    Unreadable,
}

/// What a check has to know.
#[derive(PartialEq)]
enum Needs {
    Definitions,
    Cluster,
    EveryNode,
    /// And every node.
    EveryBacklog,
}

struct Check {
    name: &'static str,
    needs: Needs,
    in_rollback: bool,
    /// Empty for the check that takes every remaining queue finding.
    causes: &'static [&'static Cause],
    passed: &'static str,
}

macro_rules! checks {
    ($($name:literal, $needs:ident, $in_rollback:literal, [$($cause:ident),*], $passed:literal;)*) => {
        &[$(Check {
            name: $name, needs: Needs::$needs, in_rollback: $in_rollback, causes: &[$(&c::$cause),*], passed: $passed
        }),*]
    };
}

static CHECKS: &[Check] = checks! {
    "broker_version", Cluster, true, [VERSION_TOO_OLD, VERSION_TOO_NEW, AMQP10_SESSIONS, NODE_DEFAULT_TYPE],
        "The RabbitMQ version is supported.";
    "khepri_disabled", Cluster, true, [KHEPRI], "Khepri is off.";
    "agents_ready", EveryNode, true, [AGENT_NOT_READY, MIXED_AGENTS], "A ready agent answers for every node.";
    "cluster_health", EveryNode, true, [NODE_DOWN, PARTITION, MAINTENANCE], "Every node is running and in service.";
    "relaxed_checks_setting", EveryNode, false, [RELAXED_CHECKS], "Relaxed redeclaration checks are on.";
    "boot_definitions", EveryNode, false, [BOOT_DEFINITIONS], "No import at boot stands in the way.";
    "leader_balance", Cluster, false, [LEADER_IMBALANCE], "The balance of leaders does not stand in the way.";
    "disk_space", EveryBacklog, true, [DISK], "Every node has enough disk.";
    "active_alarms", EveryNode, false, [ALARM], "No node has an alarm.";
    "memory_usage", EveryNode, false, [MEMORY], "Memory use is under the threshold.";
    "no_active_run", Cluster, false, [RUN_ACTIVE], "No other run is active.";
    "snapshot_not_in_progress", Cluster, false, [SNAPSHOT_IN_PROGRESS, SNAPSHOT_NOT_CONFIGURED],
        "No snapshot stands in the way.";
    "login_permissions", Cluster, true, [NOT_ADMINISTRATOR, PERMISSIONS, TOPIC_PERMISSIONS],
        "The login may do all that the run needs.";
    "closing_clients", Cluster, true, [REQUEUE_DROPS, EXPIRES_ELSEWHERE, AUTO_DELETE, AUTO_ACK, FRAGILE_LINK, MAY_EXPIRE, BROKER_FENCE],
        "Nothing stands against closing the clients.";
    "live_consumers", Cluster, false,
        [GLOBAL_QOS, EXCLUSIVE_CONSUMER, CANCEL_ON_FAILOVER, POLLED_SINGLE_ACTIVE, REQUEUE_ORDER],
        "No consumer stands in the way.";
    "backlogs", Cluster, true, [DEPTH_UNKNOWN, LENGTH_LIMIT, ZERO_TTL, IMPERSONATOR_NEEDED, MESSAGE_SIZE],
        "Every backlog to move fits its new queue.";
    "queue_synchronization", Cluster, false, [UNSYNCHRONISED], "The mirrors of every queue to move are synchronised.";
    "queue_suitability", Definitions, true, [], "No queue to move is unsuitable.";
};

impl Checklist {
    pub fn sum_up(self, inventory: &Inventory, findings: &[Finding], depths_are_known: bool) -> Vec<SystemCheck> {
        let made = CHECKS.iter().filter(|check| self != Self::Rollback || check.in_rollback);
        let mut checks: Vec<_> = made.map(|check| self.outcome(check, inventory, findings, depths_are_known)).collect();
        if self != Self::Rollback {
            checks.push(self.shovel_plugin(inventory));
        }
        let able = inventory.abilities.unwrap_or_default();
        let has_no_agents = able.needs_no_internals && !able.shares_fence;
        checks.retain(|check| match check.name.as_str() {
            "khepri_disabled" => !able.needs_no_internals,
            "agents_ready" => !has_no_agents || check.status() == CheckStatus::Failed,
            _ => true,
        });
        checks
    }

    fn outcome(
        self,
        check: &Check,
        inventory: &Inventory,
        findings: &[Finding],
        depths_are_known: bool,
    ) -> SystemCheck {
        let blockers = findings.iter().filter(|finding| finding.severity() == Severity::Blocker);
        let failures: Vec<_> = blockers.filter(|finding| check.covers(&finding.code)).map(|f| &*f.summary).collect();
        let (status, message) = match self.missing(&check.needs, inventory) {
            _ if !failures.is_empty() => (CheckStatus::Failed, failures.join(" ")),
            Some(why) => (CheckStatus::Unchecked, why.into()),
            None if check.needs == Needs::EveryBacklog && !depths_are_known => {
                (CheckStatus::Unchecked, "The number or the size of some messages is unknown.".into())
            }
            None => (CheckStatus::Passed, check.passed.into()),
        };
        SystemCheck { name: check.name.into(), status: status.into(), message }
    }

    fn shovel_plugin(self, inventory: &Inventory) -> SystemCheck {
        let mut healths = inventory.nodes.iter().filter_map(|node| node.health.as_ref());
        let is_enabled = healths.all(|health| health.plugins.iter().any(|plugin| plugin == "rabbitmq_shovel"));
        let (status, message) = match self.missing(&Needs::Cluster, inventory) {
            Some(why) => (CheckStatus::Unchecked, why),
            None if is_enabled => (CheckStatus::Passed, "The shovel plugin is enabled. Quorate does not need it."),
            None => (CheckStatus::Passed, "The shovel plugin is not enabled on every node. Quorate does not need it."),
        };
        SystemCheck { name: "shovel_plugin".into(), status: status.into(), message: message.into() }
    }

    fn missing(self, needs: &Needs, inventory: &Inventory) -> Option<&'static str> {
        match needs {
            _ if self == Self::Unreadable => Some("The cluster could not be read."),
            Needs::Definitions => None,
            _ if inventory.offline => Some("A definitions file does not show this."),
            Needs::EveryNode | Needs::EveryBacklog if inventory.nodes.iter().any(|node| node.health.is_none()) => {
                Some("Not every node answered.")
            }
            _ => None,
        }
    }
}

impl Check {
    fn covers(&self, code: &str) -> bool {
        let lists = |check: &Check| check.causes.iter().any(|cause| cause.code == code);
        let is_about_queues = |cause: &&Cause| {
            cause.code == code && matches!(cause.effect, Effect::Unsuitable | Effect::UnsuitableUnlessAccepted)
        };
        if [&c::FEWER_COPIES, &c::POLICY_LOST].iter().any(|cause| cause.code == code) {
            return self.causes.is_empty();
        }
        lists(self) || (self.causes.is_empty() && c::ALL.iter().any(is_about_queues) && !CHECKS.iter().any(lists))
    }
}
