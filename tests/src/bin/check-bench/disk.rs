//! Samples what migrations add to each node's directories, and holds it against the plan's estimate.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quorate_tests::Cluster;

/// Queues, messages in each, bytes in each, and the stage.
const WORKLOADS: [(usize, usize, usize, &str); 5] = [
    (6, 6000, 16_384, "spool"),
    (6, 3000, 16_384, "queue"),
    (6, 30_000, 16, "spool"),
    (300, 1, 16, "spool"),
    (3, 100, 1 << 20, "spool"),
];

pub async fn measure(cluster: &mut Cluster) -> Result<()> {
    for (queues, messages, bytes, staging) in WORKLOADS {
        let host = cluster.vhost().await?;
        for queue in 0..queues {
            host.load(&format!("queue-{queue}"), messages, bytes).await?;
        }
        host.synchronised().await?;
        let options = ["--staging", staging, "--json"];
        let plan = cluster.check(&host, &options).await?.exited(0)?.json()?["plans"][0].take();

        // A node and its agent share one file system here.
        let usage = |node: usize| used(&cluster.nodes[node].process.directory) + used(&cluster.agents[node].directory);
        let mut lowest: Vec<_> = (0..cluster.nodes.len()).map(usage).collect();
        let mut peaks = vec![0; lowest.len()];
        let sample = async {
            loop {
                for (node, (lowest, peak)) in lowest.iter_mut().zip(&mut peaks).enumerate() {
                    // Growth from the lowest point so far, so that space freed meanwhile hides nothing.
                    let now = usage(node);
                    *lowest = now.min(*lowest);
                    *peak = (now - *lowest).max(*peak);
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::select! {
            outcome = cluster.migrate(&host, &options) => drop(outcome?.exited(0)?),
            () = sample => {}
        }

        let mut shown = Vec::new();
        for (node, peak) in cluster.nodes.iter().zip(peaks) {
            let need = plan["disks"].as_array().into_iter().flatten().find(|need| need["node"] == *node.name);
            let estimate: u64 = need.and_then(|need| need["needed_bytes"].as_str()).context("no estimate")?.parse()?;
            ensure!(peak <= estimate, "{} grew by {peak} bytes, above the estimate of {estimate}", node.name);
            shown.push(format!("{} of {} MiB", peak >> 20, estimate >> 20));
        }
        println!("disk, {queues} x {messages} x {bytes} bytes through a {staging}: {}", shown.join(", "));
        host.delete().await?;
    }
    Ok(())
}

/// Allocated bytes. Files come and go meanwhile, so one that cannot be read counts as gone.
fn used(path: &Path) -> u64 {
    let children = fs::read_dir(path).into_iter().flatten().flatten();
    fs::symlink_metadata(path).map_or(0, |file| file.blocks() * 512) + children.map(|c| used(&c.path())).sum::<u64>()
}
