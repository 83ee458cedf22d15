//! This crate's caps and deadlines, each with its reason.

use std::time::Duration;

/// How long the self-test waits for any one answer.
pub const SELFTEST_DEADLINE: Duration = Duration::from_secs(20);
