//! This crate's caps and deadlines, each with its reason.

/// Regions of guest memory over vfio-user: as many as vhost-user allows.
pub const MAX_MEMORY_REGIONS: usize = 509;
