//! Healing a partition, as an operator would: by restarting the nodes of every side but one.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::{Cluster, eventually};

/// Restarts can split a busy cluster again, but not for ever.
const ROUNDS: usize = 4;

/// Gives a [`View`] of the node that evaluates it.
const VIEW: &str = "fun() ->
    true = rabbit:is_running(),
    Lacks = fun(Queue) ->
        Synchronised = case amqqueue:get_sync_slave_pids(Queue) of none -> []; Pids -> Pids end,
        not lists:member(node(), [node(Pid) || Pid <- [amqqueue:get_pid(Queue) | Synchronised], is_pid(Pid)])
    end,
    Classic = [Queue || Queue <- rabbit_amqqueue:list(), amqqueue:get_type(Queue) =:= rabbit_classic_queue],
    Lacking = length(lists:filter(Lacks, Classic)),
    [rabbit_node_monitor:partitions() =/= [], mnesia:system_info(running_db_nodes), Lacking]
end";

/// What one node makes of the cluster.
#[derive(Debug)]
struct View {
    partitioned: bool,
    /// The nodes that share its database, itself among them.
    side: Vec<String>,
    /// How many classic queues it neither leads nor has a synchronised mirror of.
    queues_lacking: usize,
}

impl Cluster {
    /// Restarts the node `cut_off`, and then others, until no node reports a partition. Gives the restarted ones.
    ///
    /// The others may have split too: a node cuts itself off from one that still sees a node which it has given up.
    pub async fn heal_partition(&mut self, cut_off: usize) -> Result<BTreeSet<usize>> {
        let views = self.views((cut_off + 1) % self.nodes.len()).await?;
        // A restarted node throws away its mirrors. So the one that holds the most stays up throughout.
        let candidates = views.iter().enumerate().filter(|&(index, _)| index != cut_off);
        let (keeper, view) = candidates
            .filter_map(|(index, view)| Some((index, view.as_ref()?)))
            .min_by_key(|(_, view)| view.queues_lacking)
            .context("no other node runs")?;
        let others = (0..self.nodes.len()).filter(|&index| index != keeper);
        let is_apart = |&index: &usize| index == cut_off || !view.side.contains(&self.nodes[index].name);
        let mut losers: BTreeSet<_> = others.clone().filter(is_apart).collect();
        let mut restarted = BTreeSet::new();
        for _ in 0..ROUNDS {
            self.restart_beside(keeper, &losers).await?;
            restarted.append(&mut losers);
            let is_whole = |view: &View| !view.partitioned && view.side.len() == self.nodes.len();
            if self.views(keeper).await?.iter().all(|view| view.as_ref().is_some_and(is_whole)) {
                return self.restore_brokers().await.map(|()| restarted);
            }
            losers.extend(others.clone());
        }
        bail!("the partition outlasts {ROUNDS} rounds of restarts: {:?}", self.views(keeper).await?)
    }

    /// Takes the losers down together, so that each can only join the keeper, which then forgets the partition.
    async fn restart_beside(&mut self, keeper: usize, losers: &BTreeSet<usize>) -> Result<()> {
        if losers.len() * 2 >= self.nodes.len() {
            // Under `pause_minority` the keeper would stop with them.
            self.nodes[keeper].eval("application:set_env(rabbit, cluster_partition_handling, ignore).").await?;
        }
        losers.iter().try_for_each(|&index| self.nodes[index].process.pause())?;
        losers.iter().for_each(|&index| self.nodes[index].process.kill());
        losers.iter().try_for_each(|&index| self.nodes[index].process.revive().map(drop))?;
        for &index in losers {
            self.nodes[index].ready().await?;
        }
        Ok(())
    }

    /// Every node's view, fetched through a `witness` that runs. A node that has stopped itself has none.
    async fn views(&self, witness: usize) -> Result<Vec<Option<View>>> {
        let names: Vec<_> = self.nodes.iter().map(|node| format!("'{}'", node.name)).collect();
        let expression = format!(
            "Views = [case rpc:call(Node, erlang, apply, [{VIEW}, []], 10000) of {{badrpc, _}} -> null; View -> View end
                      || Node <- [{}]],
             io:put_chars([rabbit_json:encode(Views), 10]).",
            names.join(", ")
        );
        eventually("the nodes to say whom they see", async || {
            let output = self.nodes[witness].eval(&expression).await?;
            let views: Vec<Value> = serde_json::from_str(output.lines().next().unwrap_or_default())?;
            ensure!(views.get(witness).is_some_and(Value::is_array), "{} does not run", self.nodes[witness].name);
            let views: Vec<Option<_>> = serde_json::from_value(views.into())?;
            let view = |(partitioned, side, queues_lacking)| View { partitioned, side, queues_lacking };
            Ok(views.into_iter().map(|fields| fields.map(view)).collect())
        })
        .await
    }
}
