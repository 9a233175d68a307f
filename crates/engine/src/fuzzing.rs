//! The body of the spool's fuzz target.

use std::sync::LazyLock;

use bytes::Bytes;
use quorate_core::model::Backlog;
use quorate_proto::v1::Manifest;
use tokio::runtime::{Builder, Runtime};

use crate::stage::SegmentWriter;
use crate::stage::testing::{alone, read};

/// Stages the first part as pieces, which gets them past the checksums, and writes the rest over the file's end.
pub fn spool(bytes: &[u8]) -> std::io::Result<()> {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().build().expect("a runtime"));
    let Some((&[split, chunk_bytes, messages, cut, start], bytes)) = bytes.split_first_chunk() else { return Ok(()) };
    let (pieces, tail) = bytes.split_at(bytes.len().min(split.into()));
    let directory = std::env::temp_dir().join(format!("quorate-fuzz-{}", std::process::id()));
    RUNTIME.block_on(alone(&directory, async |stage, file| {
        let mut writer = SegmentWriter::in_spools(stage, 0, None, 0).await.expect("a spool");
        for chunk in pieces.chunks(usize::from(chunk_bytes).max(8)) {
            writer
                .append(&[Bytes::copy_from_slice(chunk)], messages.into(), &Manifest::default(), false)
                .await
                .expect("an append");
        }
        let written = std::fs::read(file).expect("the spool");
        std::fs::write(file, [&written[..written.len().saturating_sub(cut.into())], tail].concat()).expect("a write");
        if let Ok(Some(manifest)) = stage.scan().await.map(|scan| scan.last.and_then(|chunk| chunk.manifest)) {
            let _ = read(stage, &manifest, start.into()..manifest.messages()).await;
        }
    }))?;
    std::fs::remove_dir_all(directory)
}
