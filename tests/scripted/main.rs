//! The real binary, driven by a scripted VMM and a scripted guest driver.

#[path = "../support/mod.rs"]
pub mod support;
pub mod vmm;

mod bad_input;
mod capture;
mod command_line;
mod display;
mod lifecycle;
mod model;
mod modes;
mod virgl;
