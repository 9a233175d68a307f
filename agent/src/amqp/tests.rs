use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::method::{self, Method};
use super::{Boundaries, Frame, Kind, Properties, write_content};

/// A field value of any type, in wire format. Nested ones are opaque, as they are to the reader.
fn field_value() -> impl Strategy<Value = Vec<u8>> {
    let fixed = [(b'V', 0), (b't', 1), (b'B', 1), (b's', 2), (b'u', 2), (b'I', 4), (b'f', 4), (b'D', 5), (b'T', 8)];
    let fixed = (prop::sample::select(fixed.to_vec()), any::<[u8; 8]>())
        .prop_map(|((kind, width), bytes)| [&[kind], &bytes[..width]].concat());
    let sized =
        (prop::sample::select(b"SxAF".to_vec()), prop_oneof![vec(any::<u8>(), 0..20), Just(b"\x02CCV".to_vec())])
            .prop_map(|(kind, bytes)| [&[kind][..], &long(&bytes)].concat());
    prop_oneof![fixed, sized]
}

fn short(bytes: &[u8]) -> Vec<u8> {
    [&[bytes.len() as u8], bytes].concat()
}

fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn frames(mut bytes: &[u8]) -> Vec<Frame<'_>> {
    std::iter::from_fn(|| Frame::first(bytes).unwrap().inspect(|frame| bytes = &bytes[frame.raw.len()..])).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn properties_are_found_among_any_others(
        flags in any::<u16>(),
        text in vec(any::<u8>(), 0..10),
        headers in vec((prop_oneof![Just(b"CC".to_vec()), vec(any::<u8>(), 0..4)], field_value()), 0..6),
        body_size: u64,
    ) {
        let has = |flag: u32| flags >> flag & 1 == 1;
        let table: Vec<u8> = headers.iter().flat_map(|(name, value)| [short(name), value.clone()].concat()).collect();
        let mut payload = [&[0, 60, 0, 0][..], &body_size.to_be_bytes(), &flags.to_be_bytes()].concat();
        for flag in (2..16).rev().filter(|&flag| has(flag)) {
            payload.extend(match flag {
                13 => long(&table),
                12 | 11 => vec![2],
                6 => vec![7; 8],
                4 => short(b"someone"),
                _ => short(&text),
            });
        }

        let properties = Properties::parse(&payload).unwrap();

        prop_assert_eq!((properties.body_size, properties.ttl_ms.is_some()), (body_size, has(8)));
        prop_assert_eq!(properties.user_id, has(4).then_some(&b"someone"[..]));
        prop_assert_eq!(properties.has_header("CC"), Ok(has(13) && headers.iter().any(|(name, _)| name == b"CC")));
    }

    #[test]
    fn messages_end_where_they_were_written_however_the_stream_is_cut(
        sizes in vec(prop_oneof![0..5usize, 131_060..131_070usize], 1..4),
        cut: prop::sample::Index,
    ) {
        let (mut stream, mut ends) = (Vec::new(), Vec::new());
        for size in sizes {
            method::write_publish(&mut stream, "", b"\xff");
            write_content(&mut stream, "marker", &vec![0xCE; size]);
            ends.push(stream.len());
        }
        let cut = cut.index(stream.len() + 1);

        let (mut boundaries, mut read, mut found) = (Boundaries::default(), 0, Vec::new());
        for frame in frames(&stream[..cut]) {
            read += frame.raw.len();
            found.extend(boundaries.ends_message(&frame).unwrap().then_some(read));
            prop_assert!(frame.kind != Kind::Header || Properties::parse(frame.payload).unwrap().has_header("marker").unwrap());
        }

        ends.retain(|&end| end <= cut);
        prop_assert_eq!(found, ends);
    }

    #[test]
    fn any_bytes_are_read_or_refused(bytes in vec(prop_oneof![0..4u8, Just(60), any::<u8>()], 0..64)) {
        if let Ok(Some(frame)) = Frame::first(&bytes) {
            prop_assert!(bytes.starts_with(frame.raw));
        }
        if let Ok(Method::Deliver { routing_key, .. }) = Method::parse(&bytes) {
            prop_assert!(routing_key.len() < bytes.len());
        }
        if let Ok(properties) = Properties::parse(&bytes) {
            prop_assert_ne!(properties.has_header(&"n".repeat(64)), Ok(true));
        }
    }
}

#[test]
fn a_huge_frame_is_refused_before_it_is_buffered() {
    assert!(Frame::first(&[3, 0, 1, 0x7f, 0, 0, 0]).is_err());
}
