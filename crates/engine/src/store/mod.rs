//! Where a process keeps its journals and settings.

mod journals;
mod pruning;
mod sqlite;
#[cfg(test)]
mod tests;

pub use self::journals::{Journals, StoreError, is_new};
pub use self::pruning::{Retention, keep_pruning, prune};
pub use self::sqlite::Store;
