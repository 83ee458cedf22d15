//! The programs that the sandbox must let run.

use std::path::PathBuf;

/// Still this very build after an upgrade has replaced its file, so that both ends of a channel agree.
pub const THIS_PROGRAM: &str = "/proc/self/exe";
/// virglrenderer's own way to name the program.
const RENDER_SERVER_VARIABLE: &str = "RENDER_SERVER_EXEC_PATH";
const RENDER_SERVERS: &[&str] = &[
    #[cfg(has_render_server)]
    THIS_PROGRAM,
    "/usr/local/lib/virtgpud/libexec/virgl_render_server",
    "/usr/local/libexec/virgl_render_server",
    "/usr/libexec/virgl_render_server",
];

/// Venus's render server.
pub fn render_server() -> Option<PathBuf> {
    let installed = || RENDER_SERVERS.iter().map(PathBuf::from).find(|path| path.exists());
    std::env::var_os(RENDER_SERVER_VARIABLE).map(PathBuf::from).or_else(installed)
}

/// The dynamic loader, which the kernel runs for every program.
pub fn loader() -> Option<PathBuf> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let is_loader =
        |path: &&str| path.rsplit('/').next().is_some_and(|name| name.starts_with("ld-"));
    maps.lines()
        .filter_map(|line| line.split_whitespace().nth(5))
        .find(is_loader)
        .map(PathBuf::from)
}
