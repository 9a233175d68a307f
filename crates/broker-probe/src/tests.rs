use bytes::{Bytes, BytesMut};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use quorate_core::Fault;
use quorate_engine::broker::{Batch, OwnMessage, Piece, Publisher, Window};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::link::Link;
use crate::own;
use crate::packet::{self, Packet};
use crate::publisher::QueuePublisher;

fn framed(contents: &[u8]) -> Vec<u8> {
    [&(contents.len() as u32).to_be_bytes(), contents].concat()
}

fn batch() -> impl Strategy<Value = Batch> {
    (vec((vec(any::<u8>(), 0..20), any::<bool>()), 0..5), any::<u64>(), proptest::option::of(1..u64::MAX)).prop_map(
        |(parts, body_bytes, earliest_deadline_ms)| {
            let mut pieces = Vec::new();
            parts.iter().for_each(|(contents, last)| Piece { contents, last: *last }.write(&mut pieces));
            let messages = parts.iter().filter(|(_, last)| *last).count() as u64;
            Batch { pieces: pieces.into(), messages, body_bytes, earliest_deadline_ms, ..Batch::default() }
        },
    )
}

fn as_sent(batch: &Batch) -> Vec<u8> {
    let deadline = batch.earliest_deadline_ms.unwrap_or(0).to_be_bytes();
    [&b"M"[..], &(batch.messages as u32).to_be_bytes(), &batch.body_bytes.to_be_bytes(), &deadline, &batch.pieces]
        .concat()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn batches_arrive_whole_however_the_stream_is_cut(batches in vec(batch(), 1..4), read_bytes in 1..80usize) {
        let stream: Vec<_> = batches.iter().flat_map(|batch| framed(&as_sent(batch))).collect();

        let (mut buffer, mut found) = (BytesMut::new(), Vec::new());
        for read in stream.chunks(read_bytes) {
            buffer.extend_from_slice(read);
            while let Some(contents) = packet::take(&mut buffer).unwrap() {
                found.push(Packet::parse(contents).unwrap());
            }
        }

        prop_assert_eq!(found, batches.into_iter().map(Packet::Messages).collect::<Vec<_>>());
    }

    #[test]
    fn a_batch_whose_count_or_last_piece_is_wrong_is_refused(batch in batch()) {
        let miscounted = as_sent(&Batch { messages: batch.messages + 1, ..batch.clone() });
        let sent = as_sent(&batch);

        prop_assert!(Packet::parse(miscounted.into()).is_err());
        prop_assert!(Packet::parse(Bytes::copy_from_slice(&sent[..sent.len() - 1])).is_err());
    }

    #[test]
    fn any_bytes_are_read_or_refused(
        kind in prop::sample::select(b"MKREC{x".to_vec()),
        rest in vec(prop_oneof![Just(0), Just(128), any::<u8>()], 0..40),
    ) {
        match Packet::parse([&[kind], &rest[..]].concat().into()) {
            Ok(Packet::Messages(Batch { pieces: tail, .. }) | Packet::Record { body: tail, .. }) => {
                prop_assert!(rest.ends_with(&tail));
            }
            Ok(_) => prop_assert!(b"KEC".contains(&kind)),
            Err(fault) => prop_assert!(matches!(fault, Fault::Unavailable(_))),
        }
    }

    #[test]
    fn a_record_is_one_message_of_small_pieces(size in prop_oneof![0..5usize, 131_070..131_075usize]) {
        let record = vec![7; size];
        let encoded = own::encode(OwnMessage::Record(&record));

        let mut rest = &encoded[..];
        let pieces: Vec<_> = std::iter::from_fn(|| Piece::take(&mut rest)).collect();
        let frames: Vec<_> = pieces.iter().flat_map(|piece| piece.contents).copied().collect();

        prop_assert!(rest.is_empty() && pieces.iter().all(|piece| piece.contents.len() <= 128 << 10));
        prop_assert_eq!(pieces.iter().position(|piece| piece.last), Some(pieces.len() - 1));
        prop_assert!(frames[0] == 1 && frames.ends_with(&[&[3, 0, 1][..], &framed(&record), &[0xCE]].concat()));
    }
}

#[test]
fn a_huge_packet_is_refused_before_it_is_buffered() {
    assert!(packet::take(&mut BytesMut::from(&[0x7f, 0, 0, 0][..])).is_err());
}

/// With the probe's end of its connection.
async fn publisher(window: Window) -> (QueuePublisher, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let link = Link::connect(listener.local_addr().unwrap().port()).await.unwrap();
    (QueuePublisher::new(link, window), listener.accept().await.unwrap().0)
}

fn confirm(count: u64) -> Vec<u8> {
    framed(&[&b"K"[..], &count.to_be_bytes()].concat())
}

#[tokio::test]
async fn a_failure_comes_with_its_reason_and_after_the_confirms_before_it() {
    let (mut publisher, mut probe) = publisher(Window::WIDE).await;
    publisher.publish(b"three messages", 3).await.unwrap();

    let failure = framed(br#"{"error": {"kind": "refused", "text": "no"}}"#);
    probe.write_all(&[confirm(2), failure].concat()).await.unwrap();
    drop(probe);

    let outcome = async {
        publisher.publish(b"one more", 1).await?;
        publisher.settle().await
    };
    assert_eq!((outcome.await, publisher.confirmed()), (Err(Fault::Refused("no".into())), 2));
}

#[tokio::test]
async fn a_message_above_the_window_is_sent_with_no_confirm() {
    let (mut publisher, mut probe) = publisher(Window { messages: 2, bytes: 4 }).await;

    for ended in [0, 0, 1] {
        publisher.publish(b"12345", ended).await.unwrap();
    }

    let mut sent = [0; 30];
    probe.read_exact(&mut sent).await.unwrap();
    assert_eq!(sent[..], framed(b"P12345").repeat(3));
}

#[tokio::test]
async fn a_confirm_of_more_than_was_sent_is_an_error() {
    let (mut publisher, mut probe) = publisher(Window::WIDE).await;
    publisher.publish(b"one message", 1).await.unwrap();

    probe.write_all(&confirm(2)).await.unwrap();

    let misfit = quorate_core::Fault::unavailable("the broker's confirms do not fit what was published");
    assert_eq!((publisher.settle().await, publisher.confirmed()), (Err(misfit), 0));
}
