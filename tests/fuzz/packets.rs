#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| quorate_broker_probe::fuzzing::packets(bytes));
