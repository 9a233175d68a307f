#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| quorate_agent::fuzzing::spool(bytes).expect("scratch space"));
