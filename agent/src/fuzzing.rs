//! The bodies of the targets in `fuzz`.

use std::sync::LazyLock;

use quorate_core::model::Backlog;
use quorate_proto::v1::Manifest;
use tokio::runtime::{Builder, Runtime};

use crate::amqp::Frame;
use crate::mover::transcript::{Limits, Transcript};
use crate::stage::testing::{alone, read};

/// Reads the bytes as a drain reads what the broker sends.
pub fn amqp(mut bytes: &[u8]) {
    let limits = Limits { max_message_size: 128 << 20, user_id: Some("u".into()) };
    let mut transcript = Transcript::new("q", "x".into(), Some(limits), Manifest::default(), true);
    while let Ok(Some(frame)) = Frame::first(bytes) {
        bytes = &bytes[frame.raw.len()..];
        if transcript.add(&frame).is_err() {
            return;
        }
    }
}

/// Stages the first part as frames, which gets them past the checksums, and writes the rest over the file's end.
pub fn spool(bytes: &[u8]) -> std::io::Result<()> {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().build().expect("a runtime"));
    let Some((&[split, chunk_bytes, messages, cut, start], bytes)) = bytes.split_first_chunk() else { return Ok(()) };
    let (frames, tail) = bytes.split_at(bytes.len().min(split.into()));
    let directory = std::env::temp_dir().join(format!("quorate-fuzz-{}", std::process::id()));
    RUNTIME.block_on(alone(&directory, async |stage, file| {
        let mut writer = stage.spool_writer(0, None, 0).await.expect("a spool");
        for chunk in frames.chunks(usize::from(chunk_bytes).max(8)) {
            writer.append(chunk, messages.into(), &Manifest::default(), false).await.expect("an append");
        }
        let written = std::fs::read(file).expect("the spool");
        std::fs::write(file, [&written[..written.len().saturating_sub(cut.into())], tail].concat()).expect("a write");
        if let Ok(Some(manifest)) = stage.scan(false).await.map(|scan| scan.last.and_then(|chunk| chunk.manifest)) {
            let _ = read(stage, &manifest, start.into()..manifest.messages()).await;
        }
    }))?;
    std::fs::remove_dir_all(directory)
}
