//! Where messages wait while their queue is replaced.
//!
//! A stage is a list of segments, one for each attempt at draining, and a segment is a list of checksummed chunks.
//! They are kept in spools on two agents, or as the messages of a temporary quorum queue. Nothing is rewritten or
//! consumed until the whole stage is removed.

mod disk;
mod format_1;
mod keeper;
mod places;
mod reader;
pub mod record;
mod temporary;
#[cfg(any(test, fuzzing))]
pub mod testing;
#[cfg(test)]
mod tests;
mod writer;

pub use disk::{DiskSpools, measure_disk};
pub use keeper::{Keeper, Peers, Records, SegmentFile, Spools};
pub(crate) use places::Stage;
pub(crate) use reader::StageReader;
pub(crate) use temporary::TemporaryQueue;
pub(crate) use writer::SegmentWriter;
