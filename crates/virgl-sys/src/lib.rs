//! virglrenderer as a C library: our patches to it, how it is linked, and every trick that rests on its
//! insides.
//!
//! The renderer drives virglrenderer through rutabaga_gfx. This crate has what that leaves out, and so
//! it is the code to check against a new release of virglrenderer. `build.rs` chooses the library, and
//! each file in `patches` gives its own reason.
#![allow(unsafe_code)]

#[cfg(feature = "virgl")]
pub mod capset;
#[cfg(feature = "virgl")]
pub mod contexts;
#[cfg(feature = "virgl")]
pub mod egl;
#[cfg(feature = "virgl")]
pub mod epoxy;
#[cfg(feature = "virgl")]
pub mod export;
#[cfg(feature = "virgl")]
pub mod names;
#[cfg(feature = "virgl")]
pub mod pinned;
#[cfg(feature = "virgl")]
pub mod raw_resource;
pub mod render_server;
