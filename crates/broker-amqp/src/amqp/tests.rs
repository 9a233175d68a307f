use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::frame::address;
use super::method::{self, Method};
use super::{Frame, Properties, write_header, write_without_header};

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_bytes_make_a_parser_panic(start in 0..4u8, mut bytes in vec(prop_oneof![0..4u8, any::<u8>()], 0..60)) {
        _ = (Method::parse(&bytes), Properties::parse(&bytes).and_then(|it| it.has_header("CC")));
        _ = write_without_header(&mut Vec::new(), &bytes, "a");
        bytes.insert(0, start);
        let length = Frame::first(&bytes).ok().flatten().map_or(0, |frame| frame.raw.len());
        prop_assert!(length <= bytes.len());
        _ = address(&mut bytes, 1);
    }

    #[test]
    fn a_publish_keeps_any_key_on_any_channel(key in vec(any::<u8>(), 0..=255), channel: u16) {
        let mut frames = Vec::new();
        method::write_publish(&mut frames, "exchange", &key, true);
        write_header(&mut frames, "marker", 7);
        address(&mut frames, channel).unwrap();

        let method = Frame::first(&frames).unwrap().unwrap();
        let header = Frame::first(&frames[method.raw.len()..]).unwrap().unwrap();
        prop_assert_eq!((method.channel, header.channel), (channel, channel));
        prop_assert_eq!(Method::parse(method.payload), Ok(Method::Publish { routing_key: &key }));
        prop_assert_eq!(Properties::parse(header.payload).unwrap().body_size, 7);
    }
}

#[test]
fn a_header_is_taken_out_and_the_other_properties_stay() {
    let (mut with, mut without) = (Vec::new(), Vec::new());
    write_header(&mut with, "marker", 7);
    let payload = Frame::first(&with).unwrap().unwrap().payload;
    assert!(Properties::parse(payload).unwrap().has_header("marker").unwrap());

    write_without_header(&mut without, payload, "marker").unwrap();

    let payload = Frame::first(&without).unwrap().unwrap().payload;
    assert_eq!(payload[4..], [0, 0, 0, 0, 0, 0, 0, 7, 0b0001_1000, 0, 2, 255]);
}
