#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| virtgpud_console::fuzz::rfb(bytes));
