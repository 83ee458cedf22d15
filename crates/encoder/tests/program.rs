//! The program as a user meets it. The backend's own tests use it for videos.

use std::process::Command;

#[test]
fn it_says_what_it_is_for_when_a_user_or_another_version_starts_it() {
    for arguments in [&[][..], &["--help"], &["--protocol=0"]] {
        let output = Command::new(env!("CARGO_BIN_EXE_virtgpud-encoder")).args(arguments).output();
        let output = output.unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains("is started by virtgpud"));
    }
}
