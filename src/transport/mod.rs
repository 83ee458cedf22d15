//! How a VMM reaches the devices.

pub mod vhost_user;
