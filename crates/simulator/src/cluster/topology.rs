//! Queues, exchanges, bindings and limits: making them, deleting them, and routing by them.

use std::collections::VecDeque;

use quorate_core::{Fault, Result};
use quorate_proto::v1::{Argument, Binding, Destination, Limits};

use super::{Exchange, Fate, Message, Queue, Route, Settings, State, Vhost};

impl Route {
    pub fn leads_to(&self, vhost: &str, name: &str, is_exchange: bool) -> bool {
        let destination = self.binding.destination.as_ref();
        self.vhost == vhost && destination.is_some_and(|it| it.name == name && it.is_exchange == is_exchange)
    }
}

impl State {
    pub fn add_vhost(&mut self, name: &str) {
        self.vhosts.insert(name.into(), Vhost::default());
    }

    pub(super) fn vhost(&self, name: &str) -> Result<&Vhost> {
        self.vhosts.get(name).ok_or_else(|| Fault::NotFound(format!("there is no virtual host {name:?}")))
    }

    pub fn is_fenced(&self, vhost: &str) -> bool {
        self.vhosts.get(vhost).is_some_and(|vhost| vhost.limits.max_connections == Some(0))
    }

    pub fn set_limits(&mut self, vhost: &str, limits: Limits) {
        let Some(vhost) = self.vhosts.get_mut(vhost) else { return };
        vhost.limits = limits;
        if limits.max_connections != Some(0) {
            vhost.saw_lift.iter_mut().flatten().for_each(|saw_lift| *saw_lift = true);
        }
        self.save();
    }

    pub fn declare_queue(&mut self, node: usize, vhost: &str, name: &str, arguments: &[Argument]) -> Result<()> {
        let default = self.vhost(vhost)?.default_queue_type.clone();
        let settings = Settings::of(arguments, &default);
        if let Some(present) = self.queue(vhost, name) {
            // With relaxed checks, a quorum queue passes for a classic one.
            let is_relaxed = present.settings.quorum && !default.is_empty();
            let settings = Settings { quorum: settings.quorum || is_relaxed, ..settings };
            return match settings == present.settings {
                true => self.require_answer(present),
                false => Err(Fault::Stale(format!("another kind of queue is named {name:?}"))),
            };
        }
        if settings.quorum && self.running().count() < 2 {
            return Err(Fault::unavailable("too few nodes run for a quorum queue"));
        }
        let birth = self.birth();
        self.queues.push(Queue {
            vhost: vhost.into(),
            name: name.into(),
            arguments: arguments.into(),
            settings,
            label: String::new(),
            ready: VecDeque::new(),
            held: Vec::new(),
            refilled: 0,
            seen: 0,
            awaits_audit: false,
            is_drained: false,
            birth,
            leader: node,
            term: birth.serial,
            awake_at: 0,
            absent: Vec::new(),
            unmirrored: Vec::new(),
        });
        Ok(())
    }

    /// Its messages go with it, and are dead-lettered nowhere.
    pub(super) fn delete_queue(&mut self, queue: usize) -> Queue {
        let queue = self.queues.remove(queue);
        self.unbind(|route| route.leads_to(&queue.vhost, &queue.name, false));
        self.break_readers(queue.id());
        queue
    }

    /// For an adapter, which cannot know what came after its last look.
    pub(super) fn delete_seen_queue(&mut self, index: usize) {
        let Queue { vhost, name, seen, .. } = &self.queues[index];
        let unseen =
            self.routes.iter().filter(|route| route.leads_to(vhost, name, false) && route.birth.serial > *seen);
        self.unseen_bindings += unseen.count() as u64;
        let queue = self.delete_queue(index);
        for message in queue.messages().filter(|message| message.place > queue.seen) {
            self.record(&queue.name, message.clone(), Fate::Unseen);
        }
    }

    pub fn has_exchange(&self, vhost: &str, name: &str) -> bool {
        self.exchanges.iter().any(|exchange| exchange.name == name && exchange.vhost == vhost)
    }

    pub fn declare_exchange(&mut self, exchange: Exchange) {
        if !self.has_exchange(&exchange.vhost, &exchange.name) {
            self.exchanges.push(exchange);
        }
    }

    pub(super) fn delete_exchange(&mut self, vhost: &str, name: &str) {
        self.exchanges.retain(|exchange| exchange.name != name || exchange.vhost != vhost);
        self.routes.retain(|route| route.binding.source != name || route.vhost != vhost);
        self.unbind(|route| route.leads_to(vhost, name, true));
    }

    pub fn bind(&mut self, vhost: &str, source: &str, key: &str, destination: Destination) -> Result<()> {
        let exists = match destination.is_exchange {
            true => self.has_exchange(vhost, &destination.name),
            false => self.find(vhost, &destination.name).is_some(),
        };
        if !exists || !self.has_exchange(vhost, source) {
            return Err(Fault::Unavailable(format!("{source:?} or {:?} is missing", destination.name)));
        }
        let (source, routing_key) = (source.into(), key.into());
        let binding = Binding { source, destination: Some(destination), routing_key, arguments: Vec::new() };
        if !self.routes.iter().any(|route| route.binding == binding && route.vhost == vhost) {
            let birth = self.birth();
            self.routes.push(Route { vhost: vhost.into(), binding, birth });
        }
        Ok(())
    }

    /// An auto-delete exchange goes with its last binding.
    fn unbind(&mut self, is_gone: impl Fn(&Route) -> bool) {
        let gone: Vec<_> = self.routes.extract_if(.., |route| is_gone(route)).collect();
        for Route { vhost, binding, .. } in gone {
            let is_it = |exchange: &Exchange| exchange.name == binding.source && exchange.vhost == vhost;
            let is_used =
                self.routes.iter().any(|route| route.binding.source == binding.source && route.vhost == vhost);
            if !is_used && self.exchanges.iter().any(|exchange| is_it(exchange) && exchange.auto_delete) {
                self.delete_exchange(&vhost, &binding.source);
            }
        }
    }

    /// False if a queue that should have had the message is down. One that has no route is dropped, as if all were well.
    pub(super) fn route(&mut self, vhost: &str, exchange: &str, key: &str, message: Message) -> bool {
        let is_bound = |queue: &Queue| {
            let mut routes = self.routes.iter().filter(|it| it.binding.source == exchange);
            routes.any(|route| route.binding.routing_key == key && route.leads_to(vhost, &queue.name, false))
        };
        let is_target = |queue: &Queue| if exchange.is_empty() { queue.name == key } else { is_bound(queue) };
        let targets =
            (0..self.queues.len()).filter(|&it| self.queues[it].vhost == vhost && is_target(&self.queues[it]));
        let targets: Vec<_> = targets.collect();
        if targets.iter().any(|&queue| !self.answers(&self.queues[queue])) {
            return false;
        }
        if targets.is_empty() {
            self.record(key, message.clone(), Fate::Unroutable);
        }
        targets.into_iter().for_each(|queue| self.enqueue(queue, message.clone()));
        true
    }
}
