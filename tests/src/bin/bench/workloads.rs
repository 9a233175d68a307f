//! What the benchmark migrates.

use clap::ValueEnum;
use lapin::types::{AMQPValue, FieldTable};
use quorate_tests::{Message, table, text};

const KIB: usize = 1024;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Workload {
    /// 12 queues of 2,000 messages of 16 KiB
    Large,
    /// 12 queues of 10,000 messages of 256 bytes
    Small,
    /// 1 queue of 60,000 messages of 1 KiB
    Deep,
    /// 120 queues of 50 messages of 1 KiB
    Many,
    /// 300 empty queues
    Empty,
    /// 24 queues whose bodies range from 64 bytes to 256 KiB
    Mixed,
    /// 1 queue of 40,000 messages of 4 KiB among 59 of 50 messages
    Skewed,
    /// 3 queues of 150 messages of 1 MiB
    Megabyte,
    /// 6 lazy queues of 8,000 messages of 2 KiB
    Lazy,
    /// 6 version 2 queues of 8,000 messages of 2 KiB
    Version2,
    /// As large, with bodies of JSON, which can be compressed
    Json,
    /// 1 queue of 2,000,000 messages of 128 bytes
    Messages,
    /// 8 GiB: 32 queues of 4,096 messages of 64 KiB
    Bytes,
    /// 2,000 queues of 5 messages of 1 KiB
    Queues,
    /// 1 queue with 20,000 bindings
    Bindings,
}

impl Workload {
    pub const STANDARD: [Self; 5] = [Self::Large, Self::Small, Self::Deep, Self::Many, Self::Empty];
    pub const SHAPES: [Self; 5] = [Self::Mixed, Self::Skewed, Self::Megabyte, Self::Lazy, Self::Version2];
    pub const SCALE: [Self; 4] = [Self::Messages, Self::Bytes, Self::Queues, Self::Bindings];
}

/// A workload at some percentage of its size.
#[derive(Clone, Copy, PartialEq)]
pub struct Case {
    pub workload: Workload,
    pub percent: usize,
}

impl Case {
    fn scaled(self, count: usize) -> usize {
        count * self.percent / 100
    }

    /// Each queue's message count and body size.
    pub fn sizes(self) -> Vec<(usize, usize)> {
        let uniform = |queues, messages, bytes| vec![(self.scaled(messages), bytes); queues];
        match self.workload {
            Workload::Large | Workload::Json => uniform(12, 2000, 16 * KIB),
            Workload::Small => uniform(12, 10_000, 256),
            Workload::Deep => uniform(1, 60_000, KIB),
            Workload::Many => vec![(50, KIB); self.scaled(120)],
            Workload::Empty => vec![(0, 0); self.scaled(300)],
            Workload::Mixed => [(6000, 64), (3000, KIB), (600, 16 * KIB), (60, 256 * KIB)]
                .into_iter()
                .flat_map(|(messages, bytes)| uniform(6, messages, bytes))
                .collect(),
            Workload::Skewed => [uniform(1, 40_000, 4 * KIB), uniform(59, 50, KIB)].concat(),
            Workload::Megabyte => uniform(3, 150, KIB * KIB),
            Workload::Lazy | Workload::Version2 => uniform(6, 8000, 2 * KIB),
            Workload::Messages => uniform(1, 2_000_000, 128),
            Workload::Bytes => uniform(32, 4096, 64 * KIB),
            Workload::Queues => vec![(5, KIB); self.scaled(2000)],
            Workload::Bindings => vec![(10, KIB)],
        }
    }

    /// Makes the random bodies the workload's.
    pub fn shape(self, messages: &mut [Message]) {
        if self.workload == Workload::Json {
            messages.iter_mut().for_each(|message| message.body = json_from(&message.body));
        }
    }

    /// Of each classic queue.
    pub fn arguments(self) -> FieldTable {
        match self.workload {
            Workload::Lazy => table([("x-queue-mode", text("lazy"))]),
            Workload::Version2 => table([("x-queue-version", AMQPValue::LongInt(2))]),
            _ => table([]),
        }
    }

    /// For each queue, beside the one that its messages come by.
    pub fn extra_bindings(self) -> usize {
        if self.workload == Workload::Bindings { self.scaled(20_000) } else { 0 }
    }

    pub fn name(self) -> String {
        match self.percent {
            100 => crate::name(self.workload),
            percent => format!("{} at {percent}%", crate::name(self.workload)),
        }
    }
}

/// A list of order lines of the same length, with values drawn from these random bytes.
fn json_from(random: &[u8]) -> Vec<u8> {
    let mut json = String::from("[");
    for bytes in random.as_chunks::<8>().0 {
        let id = bytes[..4].iter().fold(0, |id, &byte| id << 8 | u32::from(byte));
        let status = ["open", "paid", "packed", "shipped"][usize::from(bytes[4] % 4)];
        let (product, quantity, price) = (bytes[5], bytes[6] % 10, bytes[7]);
        let line = format!(
            r#"{{"id":"{id:08x}","status":"{status}","product":"item-{product}","quantity":{quantity},"price":{price}.99,"currency":"EUR"}},"#
        );
        if json.len() + line.len() > random.len() {
            break;
        }
        json += &line;
    }
    let mut json = format!("{}]", json.trim_end_matches(',')).into_bytes();
    json.resize(random.len(), b' ');
    json
}
