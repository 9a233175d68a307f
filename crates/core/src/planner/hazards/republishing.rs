//! What goes wrong where an adapter publishes each message again.

use std::collections::{BTreeSet, HashMap};

use quorate_proto::v1::{Declaration, ShovelSource};

use crate::planner::{
    causes,
    declaration::Settings,
    findings::{Findings, Observation, size},
    host::{Host, Subject},
    routing::{Routes, spread},
};

const MAX_MESSAGE_BYTES_ON_4: u64 = 16 << 20;
const STOP_OVERWRITING: &str = "rabbitmqctl eval 'K = {rabbit, incoming_message_interceptors}, \
                                rpc:multicall(persistent_term, put, \
                                [K, [{N, false} || {N, _} <- persistent_term:get(K, [])]]).'";

pub struct Republishing<'a> {
    host: &'a Host<'a>,
    /// By queue name.
    shovels: HashMap<&'a str, Vec<&'a ShovelSource>>,
    interceptors: Vec<&'a str>,
    death_counts_restart: bool,
    /// By queue id: whether any queue dead-letters into it.
    gets_dead_letters: Vec<bool>,
    /// By queue id: whether it holds messages, or a queue that does dead-letters into it.
    may_be_filled: Vec<bool>,
}

impl<'a> Republishing<'a> {
    pub fn new(host: &'a Host<'a>, routes: &Routes) -> Self {
        let mut shovels: HashMap<_, Vec<_>> = HashMap::new();
        for source in &host.inventory.shovel_sources {
            if let Some(queue) = source.queue.as_ref().filter(|queue| queue.vhost == host.vhost.name) {
                shovels.entry(queue.name.as_str()).or_default().push(source);
            }
        }
        let interceptors = host.healths().flat_map(|(_, health)| &health.overwriting_interceptors);
        let reached = |starts: Vec<usize>| {
            let labels = spread(&routes.edges, starts.into_iter().map(|node| ((), node)), |_| true);
            labels.iter().map(Option::is_some).collect()
        };
        Self {
            host,
            shovels,
            interceptors: interceptors.map(String::as_str).collect::<BTreeSet<_>>().into_iter().collect(),
            death_counts_restart: host.healths().any(|(_, health)| health.death_counts_restart),
            gets_dead_letters: reached(routes.edges.iter().take(host.subjects.len()).flatten().copied().collect()),
            may_be_filled: reached(host.subjects.iter().filter(|s| s.may_hold_messages()).map(|s| s.id).collect()),
        }
    }

    pub fn prescribe(&self, findings: &mut Findings) {
        // Only the broker's own interceptors have names like this, and a setting to change.
        if self.interceptors.iter().any(|name| name.starts_with("set_header_")) {
            findings.prescribe(&causes::INTERCEPTOR, [STOP_OVERWRITING.to_owned()]);
        }
    }

    /// Where possible, those that can be accepted do not go by the backlog, or they could turn up only behind the fence.
    pub fn of(&self, subject: &Subject, target: &Declaration) -> Vec<Observation> {
        let counts_retries = self.gets_dead_letters[subject.id] && target.setting("dead-letter-exchange").is_some();
        let mut found = self.misrouted(subject);
        let others = [
            self.needs_impersonator(subject),
            self.oversized(subject),
            (!self.interceptors.is_empty())
                .then(|| subject.shows(&causes::INTERCEPTOR).measured(self.interceptors.join(", "))),
            (self.death_counts_restart && counts_retries).then(|| subject.shows(&causes::DEATH_COUNT)),
            self.stomp_reader(subject).map(|reader| subject.shows(&causes::STOMP_DESTINATION).measured(reader)),
        ];
        found.extend(others.into_iter().flatten());
        found
    }

    /// A browse leaves the queue whole when a message is refused. What was consumed would have to go back.
    fn needs_impersonator(&self, subject: &Subject) -> Option<Observation> {
        let limit = self.host.browse_limit().unwrap_or(0);
        let cost = subject.memory_cost().filter(|&cost| cost > limit)?;
        let seen = subject.shows(&causes::IMPERSONATOR_NEEDED);
        let seen = match self.host.browse_limit() {
            Some(_) => seen.measured(size(cost)).limit(size(limit)),
            None => seen.measured(format!("{} messages", subject.messages()?)),
        };
        self.host.login_lacks("impersonator").then_some(seen)
    }

    /// An upgrade lowers the default limit, and leaves larger messages in their queues.
    fn oversized(&self, subject: &Subject) -> Option<Observation> {
        let average = subject.bytes()?.checked_div(subject.messages()?)?;
        let seen = subject.shows(&causes::MESSAGE_SIZE).measured(format!("{} on average", size(average)));
        (self.host.is_on_4 && average > MAX_MESSAGE_BYTES_ON_4).then(|| seen.limit(size(MAX_MESSAGE_BYTES_ON_4)))
    }

    fn misrouted(&self, subject: &Subject) -> Vec<Observation> {
        let known = self.shovels.get(subject.name()).map_or(&[][..], Vec::as_slice);
        let followers = known.iter().filter(|source| source.follows_exchange);
        let defined_here = followers.filter_map(|source| {
            let cause = if source.local { &causes::SHOVEL_EXCHANGE } else { &causes::POSSIBLE_SHOVEL };
            let seen = subject.shows(cause).measured(format!("read by shovel {}", source.shovel));
            (!source.local || self.may_be_filled[subject.id]).then_some(seen)
        });
        // A shovel on another broker shows only by the name that it gives its connection.
        let connected = subject.consumers.iter().filter_map(|consumer| consumer.client_name.strip_prefix("Shovel "));
        let defined_elsewhere = connected
            .filter(|name| !self.host.thresholds.admitted && known.iter().all(|source| source.shovel != *name))
            .map(|name| subject.shows(&causes::POSSIBLE_SHOVEL).measured(format!("read by remote shovel {name}")));
        defined_here.chain(defined_elsewhere).collect()
    }

    /// The header is made from a delivery's exchange, which only a message from the default exchange keeps.
    fn stomp_reader(&self, subject: &Subject) -> Option<String> {
        if subject.bindings.is_empty() || self.host.thresholds.admitted {
            return None;
        }
        let connected = subject.consumers.iter().find(|consumer| consumer.protocol.ends_with("STOMP"));
        let stored = || subject.name().starts_with("stomp-subscription-").then(|| "a durable subscription".into());
        connected.map(|consumer| format!("read by {}", consumer.connection)).or_else(stored)
    }
}
