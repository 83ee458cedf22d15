//! The renderer's sandbox: what drivers read, the GPU's device, and the shader cache.

use std::path::Path;

use virtgpud_host::{drivers, loader_folder};
use virtgpud_ipc::renderer::Target;
use virtgpud_sandbox::{Access, Calls, Profile};
use virtgpud_virgl_sys::render_server;

/// The calls that remain once the renderer has started.
pub fn serving(target: &Target) -> Vec<Calls> {
    let mut calls = vec![Calls::Sharing, Calls::Rendering];
    if let Target::Gpu(_) = target {
        calls.push(Calls::Gpu);
    }
    calls
}

/// The sandbox in which the renderer starts. Beyond [`serving`], it lets the renderer start Venus's
/// render server, which inherits it.
pub fn starting(target: &Target, shader_cache: Option<&Path>) -> Profile {
    let mut profile = Profile { calls: serving(target), files: Vec::new() };
    profile.calls.push(Calls::Spawning);
    drivers::allow(&mut profile, target.gpu());
    profile.allow(Access::Run, render_server::path());
    profile.allow(Access::Run, loader_folder());
    profile.allow(Access::Write, shader_cache);
    profile
}
