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

/// The folder of the dynamic loader, which the kernel runs for every program. Landlock's rule for the
/// file itself would be void once an update of the C library has replaced it.
pub fn loader_folder() -> Option<PathBuf> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let files = maps.lines().filter_map(|line| line.split_whitespace().nth(5));
    let mut folders_and_names = files.filter_map(|path| path.rsplit_once('/'));
    folders_and_names.find(|(_, name)| name.starts_with("ld-")).map(|(folder, _)| folder.into())
}
