//! The adapter over AMQP and the management API keeps the contract, as far as its abilities go.

use anyhow::Result;
use quorate_broker_amqp::{Adapter, Management, Trust};
use quorate_core::model::AMQP_ABILITIES;
use quorate_tests::Cluster;

use crate::contract::{credentials, hold_to_the_contract};
use crate::runner::shared;

pub async fn is_kept(cluster: &mut Cluster) -> Result<()> {
    let management = Management::new("--broker", &cluster.management().url, Trust::default(), credentials())?;
    let adapter = Adapter::new(management, Some(&cluster.amqp_url(0)))?;
    let brokers = cluster.nodes.iter().map(|node| adapter.node(&node.name)).collect();
    hold_to_the_contract(cluster, brokers, AMQP_ABILITIES).await
}

#[test]
fn the_adapter_keeps_the_contract() {
    shared(is_kept);
}
