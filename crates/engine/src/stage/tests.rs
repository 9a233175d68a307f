use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use quorate_core::journal::RunState;
use quorate_core::model::Backlog;
use quorate_proto::v1::{Manifest, RunStatus};

use super::testing::{alone, read};
use super::{DiskSpools, Keeper, Peers, SegmentWriter, Stage};
use crate::broker::Piece;
use crate::store::{Journals, Store};

fn with_stage(test: impl AsyncFnOnce(&Stage, &Path)) {
    let directory = tempfile::tempdir().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(alone(directory.path(), test)).unwrap();
}

/// In pieces of three bytes.
fn message(body: &[u8]) -> Vec<u8> {
    let mut pieces = Vec::new();
    body.chunks(3).for_each(|contents| Piece { contents, last: false }.write(&mut pieces));
    Piece { contents: &[], last: true }.write(&mut pieces);
    pieces
}

/// Writes one chunk for each batch of bodies. Returns every message's pieces, and the manifest after each chunk.
async fn write(stage: &Stage<'_>, chunks: &[Vec<Vec<u8>>]) -> (Vec<Vec<u8>>, Vec<Manifest>) {
    let mut writer = SegmentWriter::in_spools(stage, 0, stage.nodes.get(1).map(String::as_str), 0).await.unwrap();
    let (mut messages, mut manifests) = (Vec::new(), Vec::new());
    for bodies in chunks {
        let before = messages.len();
        messages.extend(bodies.iter().map(|body| message(body)));
        let pieces = [messages[before..].concat().into()];
        manifests.push(writer.append(&pieces, messages.len() as u64, &Manifest::default(), false).await.unwrap());
    }
    (messages, manifests)
}

struct Peer(Arc<DiskSpools>);

impl Peers for Peer {
    fn learn(&self, _: &BTreeMap<String, String>) -> quorate_core::Result<()> {
        Ok(())
    }

    fn of(&self, _: &str) -> quorate_core::Result<Arc<dyn Keeper>> {
        Ok(self.0.clone())
    }
}

fn chunks() -> impl Strategy<Value = Vec<Vec<Vec<u8>>>> {
    vec(vec(vec(0..2u8, 0..8), 0..4), 1..5)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, ..ProptestConfig::default() })]

    #[test]
    fn any_range_of_messages_is_read_back(chunks in chunks(), ends: [Index; 2]) {
        with_stage(async |stage, _| {
            let (messages, manifests) = write(stage, &chunks).await;
            let mut ends = ends.map(|end| end.index(messages.len() + 1));
            ends.sort_unstable();

            let found = read(stage, manifests.last().unwrap(), ends[0] as u64..ends[1] as u64).await;

            assert_eq!(found, Ok((messages[ends[0]..ends[1]].concat(), (ends[1] - ends[0]) as u64)));
        });
    }

    #[test]
    fn a_torn_tail_leaves_a_readable_prefix(chunks in chunks(), cut: Index, zeros in 0..40usize) {
        with_stage(async |stage, file| {
            let (messages, manifests) = write(stage, &chunks).await;
            let whole = fs::read(file).unwrap();
            let cut = cut.index(whole.len() + 1);
            fs::write(file, [&whole[..cut], &vec![0; zeros]].concat()).unwrap();

            let scan = stage.scan().await.unwrap();

            assert_eq!(scan.next_segment, 1);
            let manifest = scan.last.and_then(|chunk| chunk.manifest).unwrap_or_default();
            assert!(manifest == Manifest::default() || manifests.contains(&manifest));
            assert!(cut < whole.len() || Some(&manifest) == manifests.last());
            let count = manifest.messages();
            assert_eq!(read(stage, &manifest, 0..count).await, Ok((messages[..count as usize].concat(), count)));
        });
    }

    #[test]
    fn a_copy_that_was_cut_short_is_made_whole_from_the_other(chunks in chunks(), cut: Option<Index>, mine: bool) {
        with_stage(async |stage, file| {
            let directory = tempfile::tempdir().unwrap();
            let peers = &Peer(Arc::new(DiskSpools::open(directory.path()).unwrap()));
            let stage = &Stage { nodes: &[stage.node.into(), "peer".into()], peers, ..*stage };
            write(stage, &chunks).await;
            let files = [file, &directory.path().join("spool/run.1.0/0")];
            let (whole, short) = (fs::read(file).unwrap(), files[usize::from(!mine)]);
            match cut {
                Some(cut) => fs::write(short, &whole[..cut.index(whole.len() + 1)]).unwrap(),
                None => fs::remove_dir_all(short.parent().unwrap()).unwrap(),
            }

            stage.secure(&stage.scan().await.unwrap()).await.unwrap();

            assert_eq!(files.map(|file| fs::read(file).unwrap()), [whole.clone(), whole]);
        });
    }

    #[test]
    fn a_changed_byte_is_never_read_as_a_message(chunks in chunks(), at: Index, flip in 1..=255u8) {
        with_stage(async |stage, file| {
            let (messages, manifests) = write(stage, &chunks).await;
            let mut bytes = fs::read(file).unwrap();
            *at.get_mut(&mut bytes) ^= flip;
            fs::write(file, bytes).unwrap();

            if let Ok(found) = read(stage, manifests.last().unwrap(), 0..messages.len() as u64).await {
                assert_eq!(found, (messages.concat(), messages.len() as u64));
            }
        });
    }
}

/// Both files are from a migration of five messages of 64 bytes. They must never be made again.
#[test]
fn a_journal_and_a_spool_of_format_1_are_read_whole() {
    with_stage(async |stage, path| {
        let directory = path.parent().unwrap();
        fs::create_dir(directory).unwrap();
        fs::write(path, include_bytes!("format-1/spool")).unwrap();
        fs::write(directory.join("journal.sqlite"), include_bytes!("format-1/journal.sqlite")).unwrap();

        let store = Store::open(directory).unwrap();
        let entries = store.read(&store.heads().await.unwrap()[0].run_id).await.unwrap();
        let run = RunState::replay(&entries);
        assert_eq!(run.status(), RunStatus::Completed);
        let moved = run.migrated()["small"];
        assert!(moved.plan.browsable && moved.confirmed == 5);

        let mut manifest = moved.manifest.clone();
        manifest.segments[0].nodes = vec![stage.node.into()];
        let (pieces, messages) = read(stage, &manifest, 0..5).await.unwrap();
        let mut rest = &pieces[..];
        let frames: Vec<_> =
            std::iter::from_fn(|| Piece::take(&mut rest)).map(|it| (it.contents[0], it.last)).collect();
        assert_eq!((messages, frames), (5, [(1, false), (2, false), (3, true)].repeat(5)));
    });
}

#[test]
fn a_spool_of_a_later_format_is_refused() {
    with_stage(async |stage, file| {
        write(stage, &[vec![]]).await;
        fs::write(file, "quorate spool 3\n").unwrap();
        assert!(stage.scan().await.is_err_and(|fault| fault.to_string().contains("newer release")));
    });
}

#[test]
fn a_key_cannot_leave_the_spool_directory() {
    with_stage(async |stage, _| {
        for key in ["", "..", "../lock", "a/b", "/tmp"] {
            assert!(stage.spools.remove(key).await.is_err(), "{key:?}");
        }
    });
}
