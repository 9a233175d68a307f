//! Every finding code, with its effect on a run, its summary and its remedy.
//!
//! In a remedy, `{vhost}`, `{login}` and `{name}` (the first sample) are filled in, quoted for a shell.

/// What a cause does to a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// Refuses the whole run.
    Stops,
    StopsUnlessAccepted,
    /// Refuses the run, or leaves the queue classic under `--skip-unsuitable`.
    Unsuitable,
    UnsuitableUnlessAccepted,
    Warns,
    Informs,
}

#[derive(Debug, PartialEq)]
pub struct Cause {
    pub code: &'static str,
    pub effect: Effect,
    pub summary: &'static str,
    pub remedy: &'static str,
}

impl Cause {
    pub fn is_acceptable(&self) -> bool {
        matches!(self.effect, Effect::StopsUnlessAccepted | Effect::UnsuitableUnlessAccepted)
    }
}

macro_rules! causes {
    ($($name:ident = $code:literal, $effect:ident, $summary:literal, $remedy:literal;)*) => {
        $(pub static $name: Cause = Cause { code: $code, effect: Effect::$effect, summary: $summary, remedy: $remedy };)*
        /// In the order that findings of one severity are listed.
        pub static ALL: &[&Cause] = &[$(&$name),*];
    };
}

causes! {
    VERSION_TOO_OLD = "version-too-old", Stops,
        "This RabbitMQ version is too old: Quorate supports 3.12 and 3.13.",
        "Upgrade the cluster to RabbitMQ 3.13, then check again.";
    VERSION_TOO_NEW = "version-too-new", Stops,
        "This RabbitMQ version is not supported: Quorate works on 3.12 and 3.13, and RabbitMQ 4 has no mirrored queues.",
        "Migrate on RabbitMQ 3.13, before the upgrade to 4.";
    AGENT_NOT_READY = "agent-not-ready", Stops,
        "A node has no ready agent.",
        "Run quorate-agent on every node and give each address to the coordinator with --agent. Then: quorate nodes";
    NODE_DOWN = "node-down", Stops,
        "A node of the cluster is not running.",
        "Start it, or remove it for good: rabbitmqctl forget_cluster_node {name}";
    PARTITION = "partition", Stops,
        "The cluster is partitioned.",
        "Repair the network and restart the nodes of the losing side. Then: rabbitmqctl cluster_status";
    MAINTENANCE = "maintenance", Stops,
        "A node is in maintenance mode.",
        "rabbitmq-upgrade revive --node {name}";
    KHEPRI = "khepri-enabled", Stops,
        "The cluster keeps its metadata in Khepri, which has no classic mirroring.",
        "Migrate before the khepri_db feature flag is enabled; it cannot be turned off again.";
    RELAXED_CHECKS = "relaxed-checks-off", Stops,
        "Relaxed redeclaration checks are off, so clients that declare classic queues would be refused.",
        "Add quorum_queue.property_equivalence.relaxed_checks_on_redeclaration = true to rabbitmq.conf on every node. \
         To apply it without a restart, run for each: rabbitmqctl --node {name} eval \
         'application:set_env(rabbit, quorum_relaxed_checks_on_redeclaration, true).'";
    ALARM = "alarm", Stops,
        "A node has a memory or disk alarm.",
        "Free memory or disk until the alarm clears. To watch it: rabbitmq-diagnostics alarms --node {name}";
    MEMORY = "memory-high", Stops,
        "A node uses too much of its memory watermark to take on a migration.",
        "Let backlogs drain, or raise the watermark or the coordinator's --max-memory-percent. To see what holds it: \
         rabbitmq-diagnostics memory_breakdown --node {name}";
    DISK = "disk-space", Stops,
        "A node may run out of disk during the run.",
        "Free or add disk, let backlogs drain, or migrate part of the host at a time with --batch-size.";
    LEADER_IMBALANCE = "leader-imbalance", Stops,
        "One node leads too many of the host's mirrored queues, and would do most of the copying.",
        "Raise the coordinator's --max-leader-skew, or spread the leaders: rabbitmq-queues rebalance classic";
    RUN_ACTIVE = "run-active", Stops,
        "Another run is unfinished.",
        "Wait for it, or end it with quorate resume or quorate rollback. To see it: quorate status {name}";
    SNAPSHOT_IN_PROGRESS = "snapshot-in-progress", Stops,
        "A snapshot of a node's data volume is still being taken.",
        "Wait until it completes.";
    SNAPSHOT_NOT_CONFIGURED = "snapshot-not-configured", Stops,
        "An agent is not configured for the kind of snapshot that was asked for.",
        "Configure it on every agent, or run with --snapshot none.";
    NOT_ADMINISTRATOR = "not-administrator", Stops,
        "Quorate's login is not an administrator.",
        "rabbitmqctl set_user_tags {name} administrator impersonator";
    PERMISSIONS = "permissions", Stops,
        "Quorate's login lacks permissions that the run needs.",
        "rabbitmqctl set_permissions --vhost {vhost} {name} '.*' '.*' '.*'";
    TOPIC_PERMISSIONS = "topic-permissions", Stops,
        "Topic permissions keep Quorate's login from restoring a binding.",
        "rabbitmqctl clear_topic_permissions --vhost {vhost} {name}";
    QUEUE_NOT_FOUND = "queue-not-found", Stops,
        "A queue named with --queue does not exist in this virtual host.",
        "Correct the name. To list them: rabbitmqctl list_queues --vhost {vhost} name";
    PATTERN_UNREADABLE = "pattern-unreadable", Stops,
        "Quorate cannot evaluate a regular expression, so it cannot tell what it applies to.",
        "Rewrite the pattern without recursion, backtracking verbs or nested repetition.";
    REQUEUE_DROPS = "requeue-drops", Stops,
        "Closing clients would requeue their unacknowledged messages past a queue's limit, which drops messages.",
        "Let the consumers catch up, stop them cleanly, or raise the limit for the time of the run.";
    EXPIRES_ELSEWHERE = "expires-elsewhere", Stops,
        "The broker-wide fence would close the consumers of another host's queue, which could expire with its backlog.",
        "Use --fence vhost, or let that queue's consumers empty it.";
    AUTO_DELETE = "auto-delete", StopsUnlessAccepted,
        "Closing its consumers would delete an auto-delete queue with the messages in it.",
        "Let the consumers empty it, or give up its messages with --accept auto-delete.";

    DEPTH_UNKNOWN = "depth-unknown", Unsuitable,
        "A queue does not answer, so its messages cannot be counted.",
        "Check again once it is running: rabbitmqctl list_queues --vhost {vhost} name state";
    UNSYNCHRONISED = "unsynchronised", Unsuitable,
        "A mirror lacks messages, so losing the leader in mid-run would lose them.",
        "For each queue: rabbitmqctl sync_queue --vhost {vhost} {name}";
    LENGTH_LIMIT = "length-limit", Unsuitable,
        "The backlog is above the length limit that the new queue would have, so the refill would drop messages.",
        "Let the backlog drain below the limit, or raise the limit.";
    ZERO_TTL = "zero-ttl", Unsuitable,
        "The new queue would have a message TTL of 0, so the refill would expire the whole backlog.",
        "Let the backlog drain, or keep that TTL from applying to the new queue.";
    NAME_COLLISION = "name-collision", Unsuitable,
        "A quorum queue of another virtual host has the internal name that this queue would get.",
        "Rename one of the two queues, or leave this one classic with --skip-unsuitable.";
    CONNECTIONLESS_FEED = "connectionless-feed", Unsuitable,
        "The broker itself publishes to the queue, so messages could arrive while it is being replaced.",
        "Unbind it from that exchange for the time of the run, or leave it classic with --skip-unsuitable.";
    FEEDER = "dead-letter-feeder", Unsuitable,
        "A queue that cannot be paused may dead-letter into this one while it is being replaced.",
        "Empty the feeding queue first, or remove what keeps it from being drained and refilled.";
    IMPERSONATOR_NEEDED = "impersonator-needed", Unsuitable,
        "The backlog is above the memory budget, and without the impersonator tag a message with another user's \
         user_id could not be put back.",
        "Add the tag to Quorate's login: rabbitmqctl set_user_tags {login} administrator impersonator";
    STAGING_POLICY = "staging-policy", Unsuitable,
        "A policy would let the temporary quorum queue drop messages or expire.",
        "Import the companion policies, which shield temporary queues, or use --staging spool.";
    POLICY_CHANGE = "policy-change", UnsuitableUnlessAccepted,
        "The queue would lose or gain behaviour, because policies apply differently to a quorum queue.",
        "If the change is wanted, add --accept policy-change. Otherwise save the companion policies with \
         --write-policies FILE, then: rabbitmqctl import_definitions FILE";
    REJECT_PUBLISH_DLX = "reject-publish-dlx", UnsuitableUnlessAccepted,
        "Quorum queues have no reject-publish-dlx overflow: a full one would drop its oldest messages instead.",
        "Change the overflow to reject-publish or drop-head, or take drop-head with --accept reject-publish-dlx.";
    MESSAGE_TTL = "message-ttl", UnsuitableUnlessAccepted,
        "The queue has a message TTL: its messages' clocks start again, and a crash in mid-refill may repeat a few.",
        "Remove the TTL for the time of the run, or add --accept message-ttl.";
    QUEUE_EXPIRY = "queue-expiry", UnsuitableUnlessAccepted,
        "The queue expires when unused, and its clock starts again.",
        "Remove the expiry, or add --accept queue-expiry: Quorate keeps the queue alive while clients are out.";
    GLOBAL_QOS = "global-qos", UnsuitableUnlessAccepted,
        "A consumer uses global QoS, for which a quorum queue closes its connection.",
        "Switch the client to per-consumer prefetch (basic.qos with global=false), or add --accept global-qos if it \
         changes before it reconnects. Celery 5.5 and later does so, on either type of queue, once its workers have \
         this in task_queues: Queue(NAME, queue_arguments={\"x-queue-type\": \"quorum\"}, no_declare=True)";
    EXCLUSIVE_CONSUMER = "exclusive-consumer", UnsuitableUnlessAccepted,
        "A consumer is exclusive, which a quorum queue ignores: a second consumer would be let in.",
        "Declare the queue with x-single-active-consumer instead, or add --accept exclusive-consumer.";

    UPGRADE_FIRST = "upgrade-first", Warns,
        "The export comes from a version that Quorate cannot migrate; the plan assumes RabbitMQ 3.13.",
        "Bring the cluster to RabbitMQ 3.12 or 3.13 before you migrate.";
    CANNOT_BE_QUORUM = "cannot-be-quorum", Warns,
        "A mirrored queue cannot be a quorum queue, and stays classic.",
        "If it needs replication, have its application declare it durable, not auto-delete, under a name of its own.";
    NO_IMPERSONATOR = "no-impersonator", Warns,
        "Quorate's login lacks the impersonator tag, so a queue holding another user's user_id will stay classic.",
        "rabbitmqctl set_user_tags {name} administrator impersonator";
    PRIORITY_DROPPED = "priority-dropped", Warns,
        "x-max-priority is dropped: the backlog keeps its order, but new messages are delivered first in, first out.",
        "If priorities matter, use one queue for each, or leave this queue out of the run.";
    POLICY_TIE = "policy-tie", Warns,
        "Two policies of equal priority match a queue, and which one wins can change whenever a policy is set.",
        "Give them different priorities.";
    REBUILT = "rebuilt", Warns,
        "A queue that is not migrating dead-letters into one that is, so it is drained and refilled as it was.",
        "Nothing to do. To avoid it, empty that queue first.";
    REBUILT_TTL = "rebuilt-ttl", Warns,
        "A rebuilt queue has a message TTL: its clocks start again, and a node's crash in mid-refill may repeat a few.",
        "Nothing to do. To avoid it, empty that queue first.";
    ENDS_WITH_CLIENTS = "ends-with-clients", Warns,
        "Exclusive and auto-delete queues end when their clients are closed.",
        "Make sure that those clients declare them again when they reconnect.";
    TRACING = "tracing", Warns,
        "Tracing is on, so every copied message is also published to amq.rabbitmq.trace.",
        "rabbitmqctl trace_off --vhost {vhost}";
    LINK_PAUSED = "link-paused", Warns,
        "A shovel or federation link is disconnected for the outage. Its messages wait at their source.",
        "Leave it in place, and make sure that it is set to reconnect.";
    REDECLARE_FAILS = "redeclare-fails", Warns,
        "Clients that redeclare a migrated queue without x-queue-type will be refused with 406.",
        "Run with --set-default-queue-type classic.";
    DEFAULT_BREAKS_CLASSIC = "default-type-breaks-classic", Warns,
        "With quorum as the default type, redeclaring a remaining classic queue without x-queue-type is refused.",
        "Run with --set-default-queue-type classic, which suits both kinds of queue.";
    BOOT_DEFINITIONS = "boot-definitions", Warns,
        "A node imports definitions at boot, which can reset the default queue type and policies, and declare \
         missing queues as classic.",
        "After the run, replace that file with a new export: rabbitmqctl export_definitions FILE";
    ARGUMENT_DROPPED = "argument-dropped", Informs,
        "Arguments that mean nothing to a quorum queue are dropped.",
        "Nothing to do.";
    REDECLARATION = "redeclaration", Informs,
        "This is how the broker will answer clients that redeclare a migrated queue.",
        "Nothing to do.";

    STILL_MIRRORED = "still-mirrored", Warns,
        "These queues stay mirrored, and RabbitMQ 4 keeps a single copy of each.",
        "Migrate those that are eligible in a later run. The others go on working there, but without replicas.";
    MIRRORING_POLICY = "mirroring-policy", Warns,
        "These policies still hold mirroring keys, which RabbitMQ 4 does not support.",
        "Once no queue needs them, remove their ha-* keys, or the whole policy if that is all it holds.";
    DEFAULT_DELIVERY_LIMIT = "default-delivery-limit", Warns,
        "RabbitMQ 4 drops a message after 20 redeliveries from a quorum queue with no delivery limit and no \
         dead-letter exchange.",
        "Give these queues a dead-letter-exchange, or a delivery-limit of your own, by policy.";
}
