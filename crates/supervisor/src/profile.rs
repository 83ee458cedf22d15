//! The supervisor's sandbox. Children inherit it, so it must allow all that any of them may do.

use std::path::Path;

use virtgpud_base::sys::THIS_PROGRAM;
use virtgpud_net::SocketFiles;
use virtgpud_sandbox::{Access, Calls, Profile};

/// `cache` is the renderer's shader cache. A VM that has a renderer may move to any GPU later.
pub fn for_supervisor(has_renderer: bool, cache: Option<&Path>, sockets: &SocketFiles) -> Profile {
    use Calls::*;
    // A new child's loader needs the same calls as the renderer's drivers.
    let mut calls = vec![Accepting, Sharing, Rendering, Spawning, Supervising];
    if has_renderer {
        calls.push(Gpu);
    }
    let mut profile = Profile { calls, files: Vec::new() };
    // A renewed certificate is often a link to a new file in another folder.
    profile.allow(Access::Read, ["/"]);
    profile.allow(Access::Run, [THIS_PROGRAM]);
    profile.allow(Access::Run, virtgpud_host::loader_folder());
    // An update may replace a render server that is a program of its own, too.
    let render_server = virtgpud_virgl_sys::render_server::path().filter(|_| has_renderer);
    let other_program = render_server.filter(|program| program != Path::new(THIS_PROGRAM));
    profile.allow(Access::Run, other_program.as_deref().and_then(Path::parent));
    profile.allow(Access::Device, [if has_renderer { "/dev" } else { "/dev/null" }]);
    profile.allow(Access::Write, cache);
    profile.allow(Access::Remove, sockets.folders());
    profile
}
