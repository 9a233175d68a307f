//! The checks, one family to a file.

pub mod clients;
pub mod cluster;
pub mod copying;
pub mod disk;
pub mod fence;
pub mod links;
pub mod login;
pub mod moves;
pub mod policies;
pub mod queues;
pub mod redeclaration;
pub mod replicas;
pub mod rollback;
pub mod upgrade;

/// A number of bytes, as a finding shows it.
fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}
