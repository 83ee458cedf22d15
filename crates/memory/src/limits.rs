//! This crate's caps and deadlines, each with its reason.

/// The most regions in a memory table that we build ourselves. It is as many as vhost-user allows.
pub const MAX_MEMORY_REGIONS: usize = 509;
