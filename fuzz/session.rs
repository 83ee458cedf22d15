#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| virtgpud::fuzz::session(bytes));
