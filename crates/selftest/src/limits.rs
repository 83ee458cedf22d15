//! The self-test's deadline.

use std::time::Duration;

/// How long the self-test waits for any one answer. A check that fails after this long has hung.
pub const SELFTEST_DEADLINE: Duration = Duration::from_secs(20);
