//! The HTTP/2 settings that both ends of a connection use.

use std::time::Duration;

/// Together these notice a dead or frozen peer within ten seconds.
pub const PING_INTERVAL: Duration = Duration::from_secs(3);
pub const PING_TIMEOUT: Duration = Duration::from_secs(7);

/// Wide enough to stream a spool at disk speed. They also bound what a peer can make this process buffer.
pub const STREAM_WINDOW_BYTES: u32 = 2 << 20;
pub const CONNECTION_WINDOW_BYTES: u32 = 32 << 20;
pub const FRAME_BYTES: u32 = 256 << 10;
