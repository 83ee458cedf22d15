//! nginx, as a reverse proxy.

use std::env;
use std::fs::{self, File};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Process, SOURCE, wait_until};

/// The nginx settings on a page of the manual.
pub fn from_manual(page: &str) -> String {
    let manual = fs::read_to_string(format!("{SOURCE}/docs/{page}")).unwrap();
    manual.split("```nginx\n").nth(1).unwrap().split("```").next().unwrap().into()
}

/// `server` is the inside of its one server block, which must listen on `port`.
pub fn start(folder: &Path, port: u16, server: &str) -> Process {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|name| format!("{name}_temp_path {};", folder.display()));
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
         http {{ access_log off; {} server {{ {server} }} }}",
        temporary.concat()
    );
    fs::write(folder.join("nginx.conf"), config).unwrap();
    let cache = env::var_os("XDG_CACHE_HOME")
        .map_or(env::home_dir().unwrap().join(".cache"), PathBuf::from);
    let mut nginx = Command::new(cache.join("virtgpud/tools/nginx/usr/sbin/nginx"));
    nginx.arg("-p").arg(folder).args(["-c", "nginx.conf", "-e", "stderr"]);
    let nginx = Process::start(nginx.stderr(File::create(folder.join("nginx.log")).unwrap()));
    wait_until("nginx listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    nginx
}
