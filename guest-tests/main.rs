//! Real Debian guests under real VMMs. Each test leaves its last screenshot in cargo's `tmp` folder.

pub mod harness;
#[path = "../tests/scripted/rfb.rs"]
pub mod rfb;
#[path = "../tests/support/mod.rs"]
pub mod support;
#[path = "../tests/scripted/vmm/mod.rs"]
pub mod vmm;

mod boot;
mod built_in_desktops;
mod clipboard_and_sound;
mod cloud_hypervisor;
mod conformance;
mod desktop_session;
mod desktops;
mod display;
mod gpu_faults;
mod gpu_moves;
mod guest_memory;
mod heads;
mod host_gpus;
mod kubernetes;
mod libvirt;
mod lifecycle;
mod migration;
mod new_qemu;
mod own_kernel;
mod packages;
mod pytest;
mod real_programs;
mod recordings;
mod remote;
mod root_images;
mod run;
mod saved_guests;
mod saving;
mod scene;
mod scripted_input;
mod shares;
mod soak;
mod start;
mod templates;
mod users;
mod vulkan;
mod vulkan_cts;
mod wiring;
mod workstation;
