//! This crate's caps and deadlines, each with its reason.

use std::time::Duration;

/// How long a driver may take to show that it works.
pub const PROBE_DEADLINE: Duration = Duration::from_secs(30);
/// The most VMs on one host GPU, whatever the user allows.
pub const MAX_LEASES: u32 = 1024;
/// How long a starting backend waits while another chooses its GPU, which takes a millisecond.
pub(crate) const POOL_DEADLINE: Duration = Duration::from_secs(2);
