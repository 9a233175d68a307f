//! Messages out of a queue and back in. Each is staged as the frames that would publish it, one piece a frame.

pub mod consumer;
pub mod publisher;
mod room;
