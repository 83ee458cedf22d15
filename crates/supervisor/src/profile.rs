//! The supervisor's sandbox. Children inherit it, so it must allow all that any of them may do.

use std::path::Path;

use virtgpud_base::sys::THIS_PROGRAM;
use virtgpud_ipc::renderer::Target;
use virtgpud_net::SocketFiles;
use virtgpud_sandbox::{Access, Calls, Profile};

/// `target` is what the renderer draws with, if there is a renderer, and `cache` its shader cache.
pub fn for_supervisor(
    target: Option<&Target>,
    cache: Option<&Path>,
    sockets: &SocketFiles,
) -> Profile {
    use Calls::*;
    let is_gpu = matches!(target, Some(Target::Gpu(_)));
    // A new child's loader needs the same calls as the renderer's drivers.
    let mut calls = vec![Accepting, Sharing, Rendering, Spawning, Supervising];
    if is_gpu {
        calls.push(Gpu);
    }
    let mut profile = Profile { calls, files: Vec::new() };
    // A renewed certificate is often a link to a new file in another folder.
    profile.allow(Access::Read, ["/"]);
    profile.allow(Access::Run, [THIS_PROGRAM]);
    profile.allow(Access::Run, virtgpud_host::loader_folder());
    // An update may replace a render server that is a program of its own, too.
    let render_server = target.and_then(|_| virtgpud_virgl_sys::render_server::path());
    let other_program = render_server.filter(|program| program != Path::new(THIS_PROGRAM));
    profile.allow(Access::Run, other_program.as_deref().and_then(Path::parent));
    profile.allow(Access::Device, [if is_gpu { "/dev" } else { "/dev/null" }]);
    profile.allow(Access::Write, cache);
    profile.allow(Access::Remove, sockets.folders());
    profile
}
