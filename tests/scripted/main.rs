//! The real binary, driven by a scripted VMM and a scripted guest driver.

pub mod rfb;
#[path = "../support/mod.rs"]
pub mod support;
pub mod vmm;

mod agent;
mod api;
mod bad_input;
mod blobs;
mod boot_screen;
mod capture;
mod command_line;
mod config;
mod display;
mod find;
mod gateway;
mod host;
mod imported_blobs;
mod input;
mod lifecycle;
mod limits;
mod list;
mod manual;
mod memory;
mod model;
mod modes;
mod output;
mod page;
mod processes;
mod qemu;
mod rebind;
mod rebuild;
mod record;
mod recovery;
mod remote;
mod sandbox;
mod selftest;
mod shader_cache;
mod soak;
mod sound;
mod stale;
mod state;
mod streams;
mod venus;
mod vfio_user;
mod virgl;
mod wait;
