//! Where messages can go with no client connected. In doubt, a route exists.

use std::collections::HashMap;

use quorate_proto::v1::{Binding, Declaration, Exchange};

use super::{
    declaration::{Settings, text},
    host::{Host, Subject},
    policy::EXCHANGE,
    topic::Topics,
};

const BROKER_EXCHANGES: [&str; 3] = ["amq.rabbitmq.event", "amq.rabbitmq.log", "amq.rabbitmq.trace"];

/// A graph whose first nodes are the host's queues, by id. The others are hops through exchanges, which all the
/// queues that use them share, so that the graph is no larger than the topology.
pub struct Routes<'a> {
    pub edges: Vec<Vec<usize>>,
    /// The exchanges that publish by themselves, and the node of each.
    pub feeds: Vec<(&'a Exchange, usize)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Hop<'a> {
    /// A message enters an exchange, with this routing key or with any.
    Publish(&'a str, Option<&'a str>),
    /// It goes to every queue that is bound to an exchange.
    BoundQueues(&'a str),
}

/// One exchange's bindings.
#[derive(Default)]
struct Outlets<'a> {
    to_queues: Vec<&'a Binding>,
    to_exchanges: Vec<&'a Binding>,
    by_key: Option<HashMap<&'a str, Vec<&'a Binding>>>,
    by_topic: Option<Topics<'a, &'a Binding>>,
}

struct Builder<'a> {
    host: &'a Host<'a>,
    outlets: HashMap<&'a str, Outlets<'a>>,
    nodes: HashMap<Hop<'a>, usize>,
    unexplored: Vec<(Hop<'a>, usize)>,
    edges: Vec<Vec<usize>>,
}

impl<'a> Routes<'a> {
    pub fn new(host: &'a Host<'a>) -> Self {
        let mut builder = Builder::new(host);
        for subject in host.subjects.iter().filter(|subject| !subject.ends_with_clients()) {
            for declaration in subject.target.iter().chain([&subject.now]) {
                if let Some(exchange) = declaration.text("dead-letter-exchange") {
                    let hop = builder.node(Hop::Publish(exchange, declaration.text("dead-letter-routing-key")));
                    builder.edges[subject.id].push(hop);
                }
            }
        }
        let is_feed = |exchange: &&Exchange| is_delayed(exchange) || BROKER_EXCHANGES.contains(&exchange.name.as_str());
        let feeds = host.vhost.exchanges.iter().filter(is_feed);
        let feeds = feeds.map(|exchange| (exchange, builder.node(Hop::Publish(&exchange.name, None)))).collect();
        while let Some((hop, node)) = builder.unexplored.pop() {
            builder.edges[node] = builder.explore(hop);
        }
        Self { edges: builder.edges, feeds }
    }
}

/// For each node of a graph, the label of a start that leads to it. A walk goes on from the nodes that `pass`.
pub fn spread<Label: Copy>(
    edges: &[Vec<usize>],
    starts: impl Iterator<Item = (Label, usize)>,
    pass: impl Fn(usize) -> bool,
) -> Vec<Option<Label>> {
    let mut labels = vec![None; edges.len()];
    let mut pending: Vec<_> = starts.collect();
    pending.iter().for_each(|&(label, node)| labels[node] = Some(label));
    while let Some((label, node)) = pending.pop() {
        for &next in &edges[node] {
            if labels[next].is_none() {
                labels[next] = Some(label);
                pending.extend(pass(next).then_some((label, next)));
            }
        }
    }
    labels
}

/// Whether a dead letter that arrives can be dead-lettered again. It has lost its own TTL by then.
pub fn passes_on(subject: &Subject, moves: bool) -> bool {
    let sheds = |declaration: &Declaration| declaration.message_ttl || declaration.has_length_limit();
    sheds(&subject.now) || (moves && subject.target.as_ref().is_some_and(sheds))
}

pub fn is_delayed(exchange: &Exchange) -> bool {
    exchange.r#type == "x-delayed-message"
}

impl<'a> Builder<'a> {
    fn new(host: &'a Host<'a>) -> Self {
        let mut outlets: HashMap<_, Outlets> = HashMap::new();
        for binding in &host.vhost.bindings {
            let of_source = outlets.entry(binding.source.as_str()).or_default();
            match binding.destination.as_ref().is_some_and(|destination| destination.is_exchange) {
                true => of_source.to_exchanges.push(binding),
                false => of_source.to_queues.push(binding),
            }
        }
        let edges = vec![Vec::new(); host.subjects.len()];
        Self { host, outlets, nodes: HashMap::new(), unexplored: Vec::new(), edges }
    }

    fn node(&mut self, hop: Hop<'a>) -> usize {
        *self.nodes.entry(hop).or_insert_with(|| {
            self.unexplored.push((hop, self.edges.len()));
            self.edges.push(Vec::new());
            self.edges.len() - 1
        })
    }

    fn explore(&mut self, hop: Hop<'a>) -> Vec<usize> {
        let host = self.host;
        match hop {
            Hop::Publish("", Some(queue)) => host.queue_ids.get(queue).copied().into_iter().collect(),
            Hop::Publish("", None) => (0..host.subjects.len()).collect(),
            Hop::BoundQueues(exchange) => {
                let bindings = self.outlets.entry(exchange).or_default().to_queues.clone();
                self.destinations(bindings, None)
            }
            Hop::Publish(exchange, key) => {
                let kind = host.exchanges.get(exchange).map_or(built_in_type(exchange), |known| &known.r#type);
                let outlets = self.outlets.entry(exchange).or_default();
                let (bindings, all_queues) = match (kind, key) {
                    ("direct", Some(key)) => (outlets.with_key(key), None),
                    ("topic", Some(key)) => (outlets.with_topic(key), None),
                    _ => (outlets.to_exchanges.clone(), Some(Hop::BoundQueues(exchange))),
                };
                let mut next = self.destinations(bindings, key);
                let alternate = self.alternate(exchange).map(|alternate| Hop::Publish(alternate, key));
                next.extend(all_queues.into_iter().chain(alternate).map(|hop| self.node(hop)));
                next
            }
        }
    }

    fn destinations(&mut self, bindings: Vec<&'a Binding>, key: Option<&'a str>) -> Vec<usize> {
        let destinations = bindings.into_iter().filter_map(|binding| binding.destination.as_ref());
        destinations
            .filter_map(|destination| match destination.is_exchange {
                true => Some(self.node(Hop::Publish(&destination.name, key))),
                false => self.host.queue_ids.get(destination.name.as_str()).copied(),
            })
            .collect()
    }

    fn alternate(&self, exchange: &str) -> Option<&'a str> {
        const KEY: &str = "alternate-exchange";
        let host = self.host;
        let mut arguments = host.exchanges.get(exchange).into_iter().flat_map(|exchange| &exchange.arguments);
        let argument = arguments.find(|argument| argument.name == KEY).and_then(|argument| argument.value.as_ref());
        text(argument.or_else(|| {
            let [matches, _] = host.policies.matching(exchange);
            let (_, policy) = host.policies.layers[0].applicable(&matches, EXCHANGE).next()?;
            policy.definition.get(KEY)
        })?)
    }
}

/// An export leaves out the exchanges that every host has.
fn built_in_type(exchange: &str) -> &str {
    exchange.strip_prefix("amq.").unwrap_or_default()
}

impl<'a> Outlets<'a> {
    fn with_key(&mut self, key: &str) -> Vec<&'a Binding> {
        let index = self.by_key.get_or_insert_with(|| {
            let mut index: HashMap<_, Vec<_>> = HashMap::new();
            for &binding in self.to_queues.iter().chain(&self.to_exchanges) {
                index.entry(binding.routing_key.as_str()).or_default().push(binding);
            }
            index
        });
        index.get(key).cloned().unwrap_or_default()
    }

    fn with_topic(&mut self, key: &'a str) -> Vec<&'a Binding> {
        let all = self.to_queues.iter().chain(&self.to_exchanges);
        let index = || Topics::new(all.map(|&binding| (binding.routing_key.as_str(), binding)));
        self.by_topic.get_or_insert_with(index).matching(key)
    }
}
