//! The cluster's dynamic shovels and federation upstreams. Their URIs hold credentials, and go no further.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;
use quorate_proto::v1::{FragileLink, Inventory, Link, QueueName, ShovelSource};
use serde::Deserialize;
use serde_json::Value as Json;

use crate::management::{ApiError, Management};

#[derive(Deserialize)]
struct Parameter {
    component: String,
    name: String,
    vhost: String,
    value: Json,
}

/// An inventory that holds only them.
pub async fn read(api: &Management) -> Result<Inventory, ApiError> {
    Ok(describe(api.get_always("parameters").await?))
}

fn describe(mut parameters: Vec<Parameter>) -> Inventory {
    parameters.retain(|parameter| matches!(&*parameter.component, "shovel" | "federation-upstream"));
    Inventory {
        links: parameters.iter().map(Parameter::link).collect(),
        shovel_sources: parameters.iter().flat_map(Parameter::sources).collect(),
        fragile_links: parameters.iter().filter_map(Parameter::fragility).collect(),
        ..Inventory::default()
    }
}

impl Parameter {
    fn is_shovel(&self) -> bool {
        self.component == "shovel"
    }

    fn kind(&self) -> String {
        if self.is_shovel() { "shovel" } else { "federation" }.into()
    }

    fn link(&self) -> Link {
        let queues = [("src-uri", "src-queue"), ("dest-uri", "dest-queue")].into_iter().flat_map(|(uri, queue)| {
            let vhosts: BTreeSet<_> = self.ends(uri).into_iter().map(|(vhost, _)| vhost).collect();
            vhosts.into_iter().filter_map(move |vhost| self.queue(queue, vhost))
        });
        Link { kind: self.kind(), name: self.name.clone(), vhost: self.vhost.clone(), queues: queues.collect() }
    }

    fn sources(&self) -> Vec<ShovelSource> {
        let follows_exchange = self.value["dest-protocol"].as_str().is_none_or(|protocol| protocol == "amqp091")
            && ["dest-queue", "dest-exchange"].iter().all(|key| self.value[key].is_null());
        let source = |(vhost, local)| {
            let queue = Some(self.queue("src-queue", vhost)?);
            Some(ShovelSource { shovel: self.name.clone(), queue, local, follows_exchange })
        };
        self.ends("src-uri").into_iter().filter_map(source).collect()
    }

    fn fragility(&self) -> Option<FragileLink> {
        let mode = self.value["ack-mode"].as_str().filter(|mode| *mode != "on-confirm");
        let delay =
            self.value.get("reconnect-delay").filter(|it| self.is_shovel() && it.as_u64().is_none_or(|s| s < 1));
        let settings = [mode.map(|mode| format!("ack-mode {mode}")), delay.map(|it| format!("reconnect-delay {it}"))];
        let setting = settings.into_iter().flatten().reduce(|first, second| format!("{first} and {second}"))?;
        let ends = ["uri", "src-uri", "dest-uri"].into_iter().flat_map(|key| self.ends(key)).map(|(vhost, _)| vhost);
        let vhosts: BTreeSet<_> = ends.chain((!self.is_shovel()).then(|| self.vhost.clone())).collect();
        Some(FragileLink { kind: self.kind(), name: self.name.clone(), vhosts: vhosts.into_iter().collect(), setting })
    }

    fn queue(&self, key: &str, vhost: String) -> Option<QueueName> {
        Some(QueueName { vhost, name: self.value[key].as_str()?.into() })
    }

    /// The virtual host of each URI under a key, and whether the URI names no machine.
    fn ends(&self, key: &str) -> BTreeSet<(String, bool)> {
        let uris = self.value[key].as_array().map_or(std::slice::from_ref(&self.value[key]), Vec::as_slice);
        let end = |uri: &Json| {
            let rest = uri.as_str()?.split_once("://")?.1.split('?').next()?;
            let (authority, vhost) = rest.split_once('/').unwrap_or((rest, "%2F"));
            let is_local = authority.rsplit('@').next() == Some("");
            Some((percent_decode_str(vhost).decode_utf8_lossy().into_owned(), is_local))
        };
        uris.iter().filter_map(end).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn links_are_described_without_their_credentials() {
        let shovel = json!({
            "src-uri": ["amqp://", "amqps://user:secret@far:5671/a%20b?heartbeat=5"], "src-queue": "q",
            "dest-uri": "amqp://user:secret@/c", "ack-mode": "no-ack", "reconnect-delay": 0,
        });
        let parameters = json!([
            {"component": "shovel", "name": "s", "vhost": "v", "value": shovel},
            {"component": "federation-upstream", "name": "f", "vhost": "v", "value": {"uri": "amqp://far"}},
            {"component": "vhost-limits", "name": "limits", "vhost": "v", "value": []},
        ]);
        let found = describe(serde_json::from_value(parameters).expect("parameters"));
        assert_eq!(found.links.iter().map(|link| link.queues.len()).collect::<Vec<_>>(), [2, 0]);
        let sources = found.shovel_sources.iter();
        let sources = sources.filter_map(|it| Some((&*it.queue.as_ref()?.vhost, it.local, it.follows_exchange)));
        assert_eq!(sources.collect::<Vec<_>>(), [("/", true, true), ("a b", false, true)]);
        let [fragile] = &found.fragile_links[..] else { panic!("only the shovel is fragile") };
        assert_eq!(fragile.setting, "ack-mode no-ack and reconnect-delay 0");
        assert_eq!(fragile.vhosts, ["/", "a b", "c"]);
        assert!(!format!("{found:?}").contains("secret"));
    }
}
