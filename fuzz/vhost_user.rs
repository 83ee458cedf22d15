#![no_main]

libfuzzer_sys::fuzz_target!(
    // SAFETY: no handler is installed. Rust's own `main` does the same, and libFuzzer's does not.
    init: unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) },
    |bytes: &[u8]| virtgpud_device::fuzz::vhost_user(bytes)
);
