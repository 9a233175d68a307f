//! Queues, exchanges, bindings and limits, as each node has them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures::future::try_join_all;
use quorate_proto::v1::{Phase, QueueStatus};
use quorate_tests::{Management, Vhost};
use serde_json::Value;

use super::{Judge, is_quorates};
use crate::operator::{Act, KEY};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Item {
    Queue(String),
    Exchange(String),
    Binding { source: String, destination: String, key: String, arguments: String },
    Limit(String, String),
}

/// What a run leaves as it was. Quorate's own queues and exchanges are not part of it.
pub struct Topology(BTreeSet<Item>);

impl Topology {
    pub async fn read(node: &Management, host: &Vhost) -> Result<Self> {
        let list = async |kind| node.list(&[kind, &host.name]).await;
        let (queues, exchanges, bindings, limits) =
            tokio::try_join!(list("queues"), list("exchanges"), list("bindings"), list("vhost-limits"))?;
        let text = |object: &Value, field| object[field].as_str().unwrap_or_default().to_owned();
        let mut items = BTreeSet::new();
        items.extend(queues.iter().map(|queue| Item::Queue(text(queue, "name"))));
        items.extend(exchanges.iter().map(|exchange| Item::Exchange(text(exchange, "name"))));
        items.extend(bindings.iter().map(|binding| Item::Binding {
            source: text(binding, "source"),
            destination: text(binding, "destination"),
            key: text(binding, "routing_key"),
            arguments: binding["arguments"].to_string(),
        }));
        let limits = limits.iter().filter_map(|limits| limits["value"].as_object()).flatten();
        items.extend(limits.map(|(name, value)| Item::Limit(name.clone(), value.to_string())));
        items.retain(|item| match item {
            Item::Queue(name) | Item::Exchange(name) => !is_quorates(name),
            Item::Binding { source, destination, .. } => !is_quorates(source) && !is_quorates(destination),
            Item::Limit(..) => true,
        });
        Ok(Self(items))
    }
}

impl Judge<'_> {
    pub(super) async fn topology(&self) -> Result<Vec<String>> {
        let mut expected = self.scene.topology.0.clone();
        let by_hand = self.history.deed.as_ref().and_then(|deed| {
            let (source, destination) = (deed.act.exchange()?.into(), deed.queue.clone());
            Some(Item::Binding { source, destination, key: KEY.into(), arguments: "{}".into() })
        });
        expected.extend(by_hand);

        let nodes = &self.cluster.nodes;
        let views = try_join_all(nodes.iter().map(|node| Topology::read(&node.management, self.scene.host()))).await?;
        let mut problems = BTreeMap::<_, Vec<_>>::new();
        for (node, Topology(found)) in views.iter().enumerate() {
            for item in expected.difference(found).filter(|item| !self.may_lack(item)) {
                problems.entry(format!("{item:?} is missing")).or_default().push(node);
            }
            for item in found.difference(&expected) {
                problems.entry(format!("{item:?} has appeared")).or_default().push(node);
            }
        }
        Ok(problems.into_iter().map(|(problem, nodes)| format!("{problem} on the nodes {nodes:?}")).collect())
    }

    fn may_lack(&self, item: &Item) -> bool {
        let Some(deed) = &self.history.deed else { return false };
        match item {
            Item::Queue(name) => deed.deleted(name),
            Item::Exchange(_) => false,
            Item::Limit(name, _) => deed.act == Act::ClearLimit && name == "max-connections",
            Item::Binding { key, .. } if key == KEY => deed.refusal.is_some() || deed.met_swap(),
            // A deleted queue has its bindings back if the run's plan had them, and the run says that it completed it.
            Item::Binding { destination, .. } => {
                let planned = deed.before.run.phase() >= Phase::Moving && self.history.failed.is_none();
                let completed = self.report.queue(destination).is_some_and(|it| it.status() == QueueStatus::Completed);
                deed.deleted(destination) && !(planned && completed && deed.preceded_last_look())
            }
        }
    }
}
