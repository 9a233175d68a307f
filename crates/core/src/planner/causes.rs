//! Every finding code, with its effect on a run, its summary and its remedy.
//!
//! In a remedy, `{vhost}`, `{login}`, `{tags}` (the login's, each with a space) and `{name}` (the first sample) are
//! filled in, quoted for a shell. A check can add whole commands below it.

/// What a cause does to a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// Refuses the whole run.
    Stops,
    StopsUnlessAccepted,
    /// Refuses the run, or leaves the queue classic under `--skip-unsuitable`.
    Unsuitable,
    UnsuitableUnlessAccepted,
    /// Refuses the run if the operator has set the limit, and otherwise warns.
    StopsIfLimited,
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
        "This RabbitMQ version is too old: Quorate needs 3.11.16, and its probe 3.12.",
        "Upgrade the cluster to that version or a later one, best to RabbitMQ 3.13, then check again.";
    VERSION_TOO_NEW = "version-too-new", Stops,
        "This RabbitMQ version is too new: Quorate works up to 4.2, and its probe up to 3.13.",
        "Up to RabbitMQ 4.2, give --broker with the management API's address, or start the agents with --no-probe.";
    AGENT_NOT_READY = "agent-not-ready", Stops,
        "A node has no ready agent.",
        "Run quorate-agent on every node and give each address to the coordinator with --agent. Then: quorate nodes";
    MIXED_AGENTS = "mixed-agents", Stops,
        "Some agents use the probe and these do not, so they could not put back each other's messages.",
        "Start every agent with --no-probe, or none. In a rolling upgrade to RabbitMQ 4, wait for its end.";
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
        "Give --broker with the management API's address, or start the agents with --no-probe. Then add \
         --include-unmirrored.";
    RELAXED_CHECKS = "relaxed-checks-off", Stops,
        "Relaxed redeclaration checks are off, so clients that declare classic queues would be refused.",
        "Add quorum_queue.property_equivalence.relaxed_checks_on_redeclaration = true to rabbitmq.conf on every node. \
         To apply it without a restart, run for each: rabbitmqctl --node {name} eval \
         'application:set_env(rabbit, quorum_relaxed_checks_on_redeclaration, true).'";
    RELAXED_UNKNOWN = "relaxed-checks-unknown", StopsUnlessAccepted,
        "No scratch queue could be declared, so it is unknown whether clients that declare classic queues would be \
         refused.",
        "Remove what stopped it. If quorum_queue.property_equivalence.relaxed_checks_on_redeclaration is true on \
         every node, you can add --accept relaxed-checks-unknown.";
    AMQP10_SESSIONS = "amqp10-sessions", Stops,
        "Before RabbitMQ 3.12.5, an AMQP 1.0 session can outlive the closing of connections and go on publishing.",
        "Upgrade to RabbitMQ 3.12.5 or later. If no client speaks AMQP 1.0, run for each node: rabbitmq-plugins \
         --node {name} disable rabbitmq_amqp1_0";
    NODE_DEFAULT_TYPE = "node-default-type", Stops,
        "On RabbitMQ 3.13.3 a node's default queue type would decide the type of a queue that has to be put back.",
        "Upgrade to RabbitMQ 3.13.4 or later, or give the virtual host a default of its own: rabbitmqctl \
         update_vhost_metadata {vhost} --default-queue-type classic";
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
    LEADER_IMBALANCE = "leader-imbalance", StopsIfLimited,
        "One node leads many of the host's mirrored queues, and would do most of the draining.",
        "Leave them where they are: Quorate spreads the new leaders, and rebalancing queues that are in use repeats \
         messages. This blocks only while the coordinator is given --max-leader-skew.";
    RUN_ACTIVE = "run-active", Stops,
        "Another run is unfinished.",
        "Wait for it, or end it with quorate resume or quorate rollback. To see it: quorate status {name}";
    SNAPSHOT_IN_PROGRESS = "snapshot-in-progress", Stops,
        "A snapshot of a node's data volume is still being taken.",
        "Wait until it completes.";
    SNAPSHOT_NOT_CONFIGURED = "snapshot-not-configured", Stops,
        "An agent is not configured for the kind of snapshot that was asked for.",
        "Only agents take snapshots. Configure it on every agent, or run with --snapshot none.";
    NOT_ADMINISTRATOR = "not-administrator", Stops,
        "Quorate's login is not an administrator.",
        "rabbitmqctl set_user_tags {name} {tags}administrator";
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
        "Rewrite the pattern without nested repetition or endless recursion.";
    REQUEUE_DROPS = "requeue-drops", Stops,
        "Closing clients would requeue their unacknowledged messages past a queue's limit, which drops messages.",
        "Let the consumers catch up, or raise the limit for the time of the run.";
    EXPIRES_ELSEWHERE = "expires-elsewhere", Stops,
        "The broker-wide fence would close the consumers of another host's queue, which could expire with its backlog.",
        "Use --fence vhost, or let that queue's consumers empty it.";
    FEWER_COPIES = "fewer-copies", Stops,
        "Under today's policies these queues would come back with fewer copies than they had.",
        "Restore the policy that mirrored them, or set this one. Then roll back again.";
    POLICY_LOST = "policy-lost", Stops,
        "Under today's policies these queues would come back without settings that they had, and still have.",
        "Restore the policy that they had, or set this one. Then roll back again.";
    AUTO_DELETE = "auto-delete", StopsUnlessAccepted,
        "Closing its consumers would delete an auto-delete queue with the messages in it.",
        "Let the consumers empty it, or give up its messages with --accept auto-delete.";
    AUTO_ACK = "auto-ack", StopsUnlessAccepted,
        "A consumer that does not acknowledge is behind its queue, so closing it would lose the messages on their way \
         to it.",
        "Let it catch up, or give up those messages with --accept auto-ack.";
    FRAGILE_LINK = "fragile-link", StopsUnlessAccepted,
        "Closing a shovel or federation link would lose the messages that it holds, or stop it for good.",
        "Set its ack-mode to on-confirm and its reconnect-delay to 1 or more, or add --accept fragile-link.";
    BROKER_FENCE = "broker-fence", Stops,
        "A fence around the whole broker suspends its listeners, which only agents can do.",
        "Use --fence vhost, or run with agents.";
    UNDEFINED_TYPE = "undefined-type", StopsUnlessAccepted,
        "A queue that does not move has the x-queue-type \"undefined\", so redeclaring it would be refused with 406 \
         once the virtual host has a default queue type. Agents would mend the argument.",
        "Migrate it too, with --include-unmirrored, or run with agents. If nothing redeclares it, add --accept \
         undefined-type.";
    MAY_EXPIRE = "may-expire", StopsUnlessAccepted,
        "A queue that does not move expires when unused, and could do so with its messages while clients are out. \
         Agents would keep it alive.",
        "Remove the expiry, or run with agents. If it is longer than any outage, add --accept may-expire.";
    BOOT_DEFINITIONS = "boot-definitions", StopsUnlessAccepted,
        "A node imports definitions at boot, which can wipe the default queue type that lets old clients redeclare a \
         migrated queue, reset policies, and declare missing queues as classic.",
        "In that file, give the virtual host \"metadata\": {\"default_queue_type\": \"classic\"} and any companion \
         policies, then add --accept boot-definitions. After the run, replace the file with a new export.";

    DEPTH_UNKNOWN = "depth-unknown", Unsuitable,
        "A queue does not answer, so its messages cannot be counted.",
        "Check again once it is running: rabbitmqctl list_queues --vhost {vhost} name state";
    UNSYNCHRONISED = "unsynchronised", Unsuitable,
        "A mirror lacks messages, so losing the leader in mid-run would lose them.",
        "For each queue: rabbitmqctl sync_queue --vhost {vhost} {name}";
    LENGTH_LIMIT = "length-limit", Unsuitable,
        "The backlog is above the length limit that the new queue would have, so the refill would drop messages.",
        "Let the backlog drain below the limit, or raise the limit for both types of queue.";
    ZERO_TTL = "zero-ttl", Unsuitable,
        "The new queue would have a message TTL of 0, so the refill would expire the whole backlog.",
        "Let the backlog drain, or keep that TTL from applying to the new queue.";
    NAME_COLLISION = "name-collision", Unsuitable,
        "A quorum queue of another virtual host has the internal name that this queue would get.",
        "Rename one of the two queues, or leave this one classic with --skip-unsuitable.";
    CONNECTIONLESS_FEED = "connectionless-feed", Unsuitable,
        "The broker itself publishes to the queue, so messages could arrive while it is being replaced.",
        "Leave it classic with --skip-unsuitable. Unbinding it for the run also works, but gives up what that \
         exchange sends meanwhile.";
    SHOVEL_EXCHANGE = "shovel-exchange", Unsuitable,
        "A shovel sends each of the queue's messages to the exchange that it came through, which a copied message no \
         longer names. Agents would keep that name.",
        "Let the shovel empty the queue, give the shovel a dest-exchange or a dest-queue, or leave the queue classic \
         with --skip-unsuitable.";
    HISTORY_EXCHANGE = "history-exchange", Unsuitable,
        "The queue is bound to an exchange that sends its history to each new binding, so it would get those messages \
         again.",
        "Leave it classic with --skip-unsuitable.";
    MQTT_SESSION = "mqtt-session", Unsuitable,
        "The queue keeps an MQTT 5 session, whose subscriptions AMQP 0-9-1 cannot carry. Agents would keep them.",
        "Leave it classic with --skip-unsuitable. With mqtt.durable_queue_type = quorum, new sessions get quorum \
         queues.";
    DELAYED_WILL = "delayed-will", Unsuitable,
        "The queue keeps an MQTT device's delayed will. The device takes it back by deleting the queue, and a run \
         could then restore it.",
        "Wait until the will is sent or its device reconnects, and delete the queue if it is still there. Or leave it \
         classic with --skip-unsuitable.";
    UNCOPYABLE = "not-amqp", Unsuitable,
        "The queue has a name, an argument or a binding that cannot be copied exactly, so it could not be declared or \
         bound again.",
        "Leave it classic with --skip-unsuitable. Agents would copy any argument and any binding.";
    HASH_RING = "hash-ring", Unsuitable,
        "Binding the queue again would reorder a consistent-hash ring, and send keys to other queues. Agents would \
         restore the ring.",
        "Run with agents, or leave it classic with --skip-unsuitable.";
    NOT_KEPT_ALIVE = "not-kept-alive", Unsuitable,
        "The queue expires when unused, and could do so with its messages in mid-run. Agents would keep it alive.",
        "Remove the expiry, run with agents, or leave it classic with --skip-unsuitable.";
    PENDING_DEAD_LETTERS = "pending-dead-letters", Unsuitable,
        "The quorum queue dead-letters at least once, and deleting it would lose dead letters that are still on their \
         way. Agents would count them.",
        "Run with agents. Or wait until its dead letters have arrived, and take dead-letter-strategy out of its policy.";
    OPEN_TIE = "open-policy-tie", Unsuitable,
        "Two policies of equal priority match the queue or its temporary queue, and the management API does not show \
         which one wins. Agents would see it.",
        "Give one of the two a higher priority.";
    FEEDER = "dead-letter-feeder", Unsuitable,
        "A queue that cannot be paused may dead-letter into this one while it is being replaced.",
        "Empty the feeding queue first, or remove or accept what keeps it from being drained and refilled.";
    IMPERSONATOR_NEEDED = "impersonator-needed", UnsuitableUnlessAccepted,
        "Without the impersonator tag, a message with another user's user_id cannot be put into any queue again, and \
         would stay staged with those behind it. Agents need no such tag.",
        "If no publisher sets user_id, add --accept impersonator-needed. Otherwise add the tag to Quorate's login: \
         rabbitmqctl set_user_tags {login} {tags}impersonator";
    MESSAGE_SIZE = "message-size", UnsuitableUnlessAccepted,
        "The backlog has messages above RabbitMQ 4's default max_message_size, which could not be published again.",
        "If max_message_size is above the largest of them on every node, add --accept message-size.";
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
        "The queue has a message TTL. Its messages cannot expire while they are staged, and a node's crash in \
         mid-refill may repeat a few.",
        "If they may expire late by the length of the run, add --accept message-ttl. Otherwise migrate it while it is \
         empty, with the same option.";
    QUEUE_EXPIRY = "queue-expiry", UnsuitableUnlessAccepted,
        "The queue expires when unused, and declaring a quorum queue again does not count as use: one that is kept \
         alive that way will expire with its messages.",
        "Remove the expiry. If consuming or polling is what keeps it alive, add --accept queue-expiry: Quorate does \
         so while clients are out.";
    UNUSED_EXPIRY = "unused-expiry", UnsuitableUnlessAccepted,
        "The queue has an expiry, a backlog and no consumer, so redeclaring may be all that keeps it alive. As a \
         quorum queue it would then expire with that backlog.",
        "Start its consumer or remove the expiry. If it may expire with its messages, add --accept unused-expiry.";
    PRIORITY_DROPPED = "priority-dropped", UnsuitableUnlessAccepted,
        "A quorum queue has no x-max-priority: the backlog keeps its order, but new messages are delivered first in, \
         first out.",
        "Use one queue for each priority, or give priorities up with --accept priority-dropped.";
    TWO_PRIORITIES = "two-priorities", UnsuitableUnlessAccepted,
        "A quorum queue of RabbitMQ 4 has two priorities in place of x-max-priority: it delivers two messages above \
         priority 4 for each other one. That reorders the backlog too.",
        "Use one queue for each priority, or add --accept two-priorities.";
    FEWER_REPLICAS = "fewer-replicas", UnsuitableUnlessAccepted,
        "The quorum queue would have fewer replicas than its policy asks for today.",
        "If fewer will do, add --accept fewer-replicas. Otherwise raise quorum_cluster_size with this command, and in \
         each node's advanced.config to make it last.";
    TWO_REPLICAS = "two-replicas", UnsuitableUnlessAccepted,
        "A quorum queue with two replicas stops when either node does, which the classic queue does not.",
        "Give it a third node, or add --accept two-replicas.";
    INTERCEPTOR = "interceptor", UnsuitableUnlessAccepted,
        "An interceptor would stamp each copied message again, replacing its timestamp or its routing node.",
        "Turn overwriting off for the time of the run, or add --accept interceptor. A plugin that intercepts has to \
         be disabled.";
    DEATH_COUNT = "death-count", UnsuitableUnlessAccepted,
        "Messages are dead-lettered into this queue and out of it, and on this broker their x-death counts would \
         start again.",
        "On RabbitMQ 3.13.3 or later, enable the feature flag message_containers_deaths_v2. If no application counts \
         retries by x-death, add --accept death-count.";
    UNKNOWN_EXCHANGE = "unknown-exchange", UnsuitableUnlessAccepted,
        "The queue is bound to a plugin's exchange, and Quorate cannot tell what binding it again would do.",
        "If that exchange keeps nothing for a binding and publishes nothing by itself, add --accept unknown-exchange.";
    POSSIBLE_SHOVEL = "possible-shovel", UnsuitableUnlessAccepted,
        "A shovel may send this queue's messages to the exchange that each came through, which a copied message no \
         longer names.",
        "Give the shovel a dest-exchange or a dest-queue. If it has one, or reads a queue of this name on another \
         broker, add --accept possible-shovel.";
    STOMP_DESTINATION = "stomp-destination", UnsuitableUnlessAccepted,
        "A STOMP client reads the queue, and a copied message would show it another destination header. Agents would \
         keep the header.",
        "If the client does not go by that header, add --accept stomp-destination.";
    GLOBAL_QOS = "global-qos", UnsuitableUnlessAccepted,
        "A consumer uses global QoS, for which a quorum queue closes its connection.",
        "Switch the client to per-consumer prefetch (basic.qos with global=false), or add --accept global-qos if it \
         changes before it reconnects. Celery 5.5 and later does so, on either type of queue, once its workers have \
         this in task_queues: Queue(NAME, queue_arguments={\"x-queue-type\": \"quorum\"}, no_declare=True)";
    EXCLUSIVE_CONSUMER = "exclusive-consumer", UnsuitableUnlessAccepted,
        "A consumer is exclusive, which a quorum queue ignores: a second consumer would be let in.",
        "Declare the queue with x-single-active-consumer instead, or add --accept exclusive-consumer.";
    CANCEL_ON_FAILOVER = "cancel-on-failover", UnsuitableUnlessAccepted,
        "A consumer passes x-cancel-on-ha-failover, for which a quorum queue refuses it with 406.",
        "Remove that argument from the client, or add --accept cancel-on-failover if it changes before it reconnects.";
    POLLED_SINGLE_ACTIVE = "polled-single-active", UnsuitableUnlessAccepted,
        "A client polls a queue that has a single active consumer, for which a quorum queue refuses it with 405.",
        "Have the client consume instead, or add --accept polled-single-active if it changes before it reconnects.";
    REQUEUE_ORDER = "requeue-order", UnsuitableUnlessAccepted,
        "A client requeues messages, which a quorum queue with no delivery limit puts at its tail, not back in their \
         place.",
        "If their order does not matter, add --accept requeue-order. Otherwise add a delivery-limit to the policy \
         that the quorum queue will have, and accept that with --accept policy-change.";

    UPGRADE_FIRST = "upgrade-first", Warns,
        "The export comes from a version that Quorate cannot migrate; the plan assumes RabbitMQ 3.13.",
        "Bring the cluster to RabbitMQ 3.12 or 3.13 before you migrate.";
    CANNOT_BE_QUORUM = "cannot-be-quorum", Warns,
        "A mirrored queue cannot be a quorum queue, and stays classic.",
        "If it needs replication, have its application declare it durable, not auto-delete, under a name of its own.";
    NO_IMPERSONATOR = "no-impersonator", Warns,
        "Quorate's login lacks the impersonator tag, so a queue holding another user's user_id will stay classic.",
        "rabbitmqctl set_user_tags {name} {tags}impersonator";
    POLICY_TIE = "policy-tie", Warns,
        "Two policies of equal priority match a queue, and which one wins can change whenever a policy is set.",
        "Give the first of the two, which wins today, the higher priority.";
    POLICY_WITHOUT_QUEUES = "policy-without-queues", Warns,
        "A mirroring policy matches no queue. A quorum queue that clients declare under it would get none of its \
         keys.",
        "Check again while the applications are connected, since they may declare their queues. A command below gives \
         quorum queues the policy's other keys.";
    LIMIT_OVERSHOOT = "limit-overshoot", Warns,
        "A quorum queue that rejects publishes when it is full still takes those that are already on their way.",
        "Leave room above the limit for what publishers have in flight.";
    UNLIMITED_PREFETCH = "unlimited-prefetch", Warns,
        "A consumer with no prefetch limit holds more than the 2,000 messages that a quorum queue would give it.",
        "If it needs more at once, have it set a prefetch count.";
    REBUILT = "rebuilt", Warns,
        "A queue that is not migrating dead-letters into one that is, so it is drained and refilled as it was.",
        "Nothing to do. To avoid it, empty that queue first.";
    REBUILT_TTL = "rebuilt-ttl", Warns,
        "A rebuilt queue has a message TTL. Its messages cannot expire while they are staged, and a node's crash in \
         mid-refill may repeat a few.",
        "Nothing to do. To avoid it, empty that queue first.";
    TTL_RESTARTS = "ttl-restarts", Warns,
        "A copied message's TTL starts again, so it can wait in this queue for up to twice as long.",
        "To avoid it, move the queue while it is empty.";
    EXPIRY_UNCOUNTED = "expiry-uncounted", Warns,
        "Only agents can tell a message that expires before its drain from a lost one, so this queue would then stay \
         classic.",
        "Move it while it is empty, or allow for such messages with --tolerance.";
    GAINS_DELIVERY_LIMIT = "gains-delivery-limit", Warns,
        "As a quorum queue of RabbitMQ 4 it drops a message after 20 redeliveries, since it has no dead-letter \
         exchange.",
        "Give it a dead-letter exchange, or set delivery-limit to -1 in the policy that it will have.";
    GAINS_PRIORITIES = "gains-priorities", Warns,
        "Every quorum queue of RabbitMQ 4 has priorities. If the drain finds that only some of the backlog has a \
         priority above 4, the queue is put back as it was, since it would be delivered in another order.",
        "If publishers set such priorities, move the queue while it is empty, or add --accept two-priorities.";
    ENDS_WITH_CLIENTS = "ends-with-clients", Warns,
        "Exclusive and auto-delete queues end when their clients are closed.",
        "Make sure that those clients declare them again when they reconnect.";
    SESSION_EXPIRY = "session-expiry", Warns,
        "A stored MQTT session's expiry counts from the move, so one whose device stays away is kept for longer.",
        "Nothing to do.";
    MQTT_WILL = "mqtt-will", Warns,
        "Closing an MQTT client publishes its will, which tells subscribers that the device has gone.",
        "Tell whoever acts on these wills, or have the devices disconnect first.";
    STREAM_CLIENT = "stream-client", Warns,
        "A client of the stream protocol is not kept out by the connection limit. It cannot reach a queue that moves.",
        "Make sure that it reconnects if it is closed.";
    TRACING = "tracing", Warns,
        "Tracing is on, so every copied message is also published to amq.rabbitmq.trace.",
        "rabbitmqctl trace_off --vhost {vhost}";
    LINK_PAUSED = "link-paused", Warns,
        "A shovel or federation link is disconnected for the outage. Its messages wait at their source.",
        "Leave it in place, and make sure that it is set to reconnect.";
    REDECLARE_FAILS = "redeclare-fails", Warns,
        "Clients that redeclare a migrated queue without x-queue-type will be refused with 406.",
        "Run with --set-default-queue-type classic.";
    NO_DEFAULT_TYPE = "no-default-type", Warns,
        "The virtual host has quorum queues and no default queue type, so a client that declares one without \
         x-queue-type is refused with 406. Importing definitions, or PUT /api/vhosts, wipes the default.",
        "Set it with this command, and in whatever manages the virtual host.";
    DEFAULT_BREAKS_CLASSIC = "default-type-breaks-classic", Warns,
        "With quorum as the default type, redeclaring a remaining classic queue without x-queue-type is refused.",
        "Run with --set-default-queue-type classic, which suits both kinds of queue.";
    DECLARES_QUORUM = "declares-quorum", Warns,
        "These may now declare queues as quorum, and would be refused with 406 by a queue that is classic again.",
        "Have them declare these queues as classic, or with no type under a classic default.";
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
        "Keep them for as long as you may roll back. Once a policy has no queue left to migrate, the check prints the \
         command that takes its ha-* keys out and changes nothing else.";
    DEFAULT_DELIVERY_LIMIT = "default-delivery-limit", Warns,
        "RabbitMQ 4 drops a message after 20 redeliveries from a quorum queue with no delivery limit and no \
         dead-letter exchange.",
        "Only one policy applies to a queue, so a new one must repeat the keys of the one that it displaces. Once \
         these are quorum queues, the check prints commands that do, with a limit of a million.";
}
