//! Real Debian guests under real QEMU. Each test leaves its last screenshot in cargo's `tmp` folder.

pub mod harness;
#[path = "../tests/support/mod.rs"]
pub mod support;

mod desktops;
mod display;
mod lifecycle;
mod remote;
mod run;
mod scene;
