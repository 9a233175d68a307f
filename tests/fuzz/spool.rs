#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| quorate_engine::fuzzing::spool(bytes).expect("scratch space"));
