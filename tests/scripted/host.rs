//! The subcommands that deal with the host: `image`, `doctor` and the manuals.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::{Process, stderr, stdout, virtgpud, wait_until};

/// A cache of its own, with a stand-in for mmdebstrap that waits for the file `go`.
struct Cache(TempDir);

impl Cache {
    fn new() -> Self {
        let (folder, script) = (tempfile::tempdir().unwrap(), "mmdebstrap");
        let text = "#!/bin/sh\necho $$ >>\"$XDG_CACHE_HOME/builds\"\nuntil [ -e \"$XDG_CACHE_HOME/go\" ]; do sleep 0.02; done\n\
                    case $* in *=broken*) echo 'E: Unable to locate package broken' >&2; exit 25 ;; esac\ntar -c initrd.sh";
        fs::write(folder.path().join(script), text).unwrap();
        fs::set_permissions(folder.path().join(script), fs::Permissions::from_mode(0o755)).unwrap();
        Self(folder)
    }

    fn image(&self, arguments: &str) -> Command {
        let mut command = virtgpud();
        command
            .env("XDG_CACHE_HOME", self.0.path())
            .env("PATH", format!("{}:/usr/bin:/bin", self.0.path().display()));
        command.arg("image").args(arguments.split(' '));
        command
    }

    fn output(&self, arguments: &str) -> String {
        stdout(self.image(arguments).output().unwrap())
    }

    /// The process ids of the builds that have begun.
    fn builds(&self) -> Vec<String> {
        fs::read_to_string(self.0.path().join("builds"))
            .unwrap_or_default()
            .lines()
            .map(String::from)
            .collect()
    }

    fn let_builds_finish(&self) {
        fs::write(self.0.path().join("go"), "").unwrap();
    }
}

#[test]
fn killed_failed_and_concurrent_builds_leave_no_broken_image() {
    let cache = Cache::new();
    let start = |log: Stdio| Process::start(cache.image("build").stdout(Stdio::null()).stderr(log));
    let mut killed = start(Stdio::null());
    wait_until("the build has begun", || cache.builds().len() == 1);
    killed.signal(Signal::KILL);
    killed.wait();
    let state = || fs::read_to_string(format!("/proc/{}/stat", cache.builds()[0]));
    wait_until("mmdebstrap ends too", || state().map_or(true, |state| state.contains(") Z ")));
    assert_eq!(cache.output("list"), "");

    let (mut first, log) = (start(Stdio::null()), cache.0.path().join("log"));
    wait_until("the next has begun", || cache.builds().len() == 2);
    let mut second = start(fs::File::create(&log).unwrap().into());
    wait_until("the other waits", || {
        fs::read_to_string(&log).unwrap().contains("waiting for another")
    });
    cache.let_builds_finish();
    assert!(first.wait().success() && second.wait().success());
    assert_eq!(cache.builds().len(), 2);

    assert!(
        stderr(cache.image("build --package broken").output().unwrap(), 1)
            .contains("the suite `trixie` has no package broken")
    );
    assert_eq!(cache.output("list").lines().count(), 1);
    assert_eq!(cache.0.path().join("virtgpud/images/.unfinished").read_dir().unwrap().count(), 0);
}

#[test]
fn images_are_listed_and_removed() {
    let cache = Cache::new();
    cache.let_builds_finish();
    assert_eq!(
        cache.output("build --package xterm,g++"),
        cache.output("build --package g++ --package xterm")
    );
    cache.output("build");
    let list = cache.output("list");
    assert!(list.starts_with("default-") && list.ends_with("MiB  trixie  g++,xterm\n"), "{list}");
    for arguments in [
        "build --package=--setup-hook=x",
        "build --package ../x",
        "remove ..",
        "remove .unfinished",
    ] {
        stderr(cache.image(arguments).output().unwrap(), 1);
    }
    cache.output(&format!("remove {}", list.split(' ').next().unwrap()));
    assert!(cache.output("list").starts_with("g++-"));
    cache.output("remove --all");
    assert_eq!(cache.output("list"), "");
}

#[test]
fn pruning_removes_only_what_is_unused_or_of_another_version() {
    let cache = Cache::new();
    cache.let_builds_finish();
    let [used, unused, foreign] = ["used", "unused", "foreign"]
        .map(|name| cache.output(&format!("build --package {name}")).trim().to_owned());
    fs::rename(&foreign, format!("{foreign}0")).unwrap();
    let templates = cache.0.path().join("virtgpud/templates");
    fs::create_dir(&templates).unwrap();
    let [old_template, new_template] = ["old.vm", "new.vm"].map(|name| templates.join(name));
    [&old_template, &new_template].iter().for_each(|file| fs::write(file, "").unwrap());
    for path in [used.as_ref(), unused.as_ref(), old_template.as_path()] {
        fs::File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    cache.output("build --package used");

    assert_eq!(cache.output("prune").lines().count(), 2);
    let list = cache.output("list");
    assert!(list.starts_with("used-") && list.lines().count() == 1, "{list}");
    assert!(new_template.exists() && !old_template.exists());
    cache.output("prune --unused-for 0");
    assert!(cache.output("list").is_empty() && !new_template.exists());
}

#[test]
fn doctor_passes_here_and_gives_cures_elsewhere() {
    assert!(
        stdout(virtgpud().arg("doctor").output().unwrap())
            .contains("ok    QEMU         QEMU emulator version")
    );
    let mut bare = virtgpud();
    let output = bare
        .arg("doctor")
        .env("PATH", "/nonexistent")
        .env("__EGL_VENDOR_LIBRARY_FILENAMES", "/nonexistent")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout).into_owned();
    stderr(output, 1);
    for cure in [
        "install the package qemu-system-x86",
        "install the package mmdebstrap",
        "cannot render 3D",
    ] {
        assert!(report.contains(cure), "{report}");
    }
}

#[test]
fn completions_and_man_pages_cover_the_subcommands() {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("completions");
    fs::write(&script, stdout(virtgpud().args(["completions", "bash"]).output().unwrap())).unwrap();
    let complete = r#". "$0"; COMP_WORDS=(virtgpud run --host); COMP_CWORD=2; _virtgpud virtgpud --host run; echo ${COMPREPLY[@]}"#;
    assert_eq!(
        stdout(Command::new("bash").args(["-c", complete]).arg(script).output().unwrap()),
        "--host-root\n"
    );

    stdout(virtgpud().arg("man").arg(folder.path()).output().unwrap());
    assert!(fs::read_to_string(folder.path().join("virtgpud-run.1")).unwrap().contains("kmscube"));
    assert!(stdout(virtgpud().arg("man").output().unwrap()).contains(".TH virtgpud 1"));
}
