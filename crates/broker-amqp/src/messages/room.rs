//! Bounds the memory of messages on their way to the broker, however many queues are under way.

use tokio::sync::Semaphore;

use crate::amqp::Room;

const BYTES: u32 = 48 << 20;

static ROOM: Semaphore = Semaphore::const_new(BYTES as usize);

/// Waits until so many bytes may be held. What is larger than all the room has it to itself. Whoever has room must not
/// wait for more.
pub async fn take(bytes: u64) -> Room {
    ROOM.acquire_many(bytes.min(BYTES.into()) as u32).await.ok()
}
