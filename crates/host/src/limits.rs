//! This crate's caps and deadlines, each with its reason.

use std::time::Duration;

/// How long a driver may take to show that it works.
pub const PROBE_DEADLINE: Duration = Duration::from_secs(30);
/// VMs on one host GPU, whatever the user allows.
pub const MAX_LEASES: u32 = 1024;
/// How long a start waits for another's turn at the pool, which takes a millisecond.
pub const POOL_DEADLINE: Duration = Duration::from_secs(2);
