//! Child processes that end with the test.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output};
use std::time::Instant;

use rustix::process::{Pid, Signal, geteuid, kill_process};

use super::{ensure, eventually};

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// With the file that holds the tiles.
    pub anonymous_mebibytes: f64,
    pub descriptors: usize,
    pub threads: u64,
}

pub struct Process(pub Child);

/// A process, and all that it has started.
pub fn family(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    let lists: String = lists.collect();
    let children = lists.split_whitespace().flat_map(|child| family(child.parse().unwrap()));
    [pid].into_iter().chain(children).collect()
}

/// The first in the family of `ancestor` whose name begins so, once there is one.
#[track_caller]
pub fn descendant(ancestor: u32, name: &str) -> u32 {
    let is_it = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|own| own.starts_with(name))
    };
    eventually(|| family(ancestor).into_iter().find(is_it).ok_or(format!("there is no {name}")))
}

/// A number in `/proc/PID/status`, or 0 for a process that has gone.
pub fn figure(pid: u32, name: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    line.map_or(0, |line| line.split_whitespace().next().unwrap().parse().unwrap())
}

pub fn descriptors(pid: u32) -> Vec<PathBuf> {
    let entries = match fs::read_dir(format!("/proc/{pid}/fd")) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Vec::new(),
        entries => {
            entries.expect("only root sees into the sandbox; start the backend with `inspectable`")
        }
    };
    entries.flatten().map(|entry| entry.path()).collect()
}

/// Options under which a test can read a backend's descriptors and mappings. The sandbox hides those
/// from all but root.
pub fn inspectable(options: &str) -> String {
    format!("{options}{}", if geteuid().is_root() { "" } else { " --sandbox log" })
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let program = command.get_program().display().to_string();
        Self(
            command
                .spawn()
                .unwrap_or_else(|cause| panic!("cannot run {program}: {cause}; run scripts/setup")),
        )
    }

    pub fn signal(&self, signal: Signal) {
        self::signal(self.0.id(), signal);
    }

    /// A number in `/proc/PID/status`, summed over its family.
    pub fn figure(&self, name: &str) -> u64 {
        family(self.0.id()).into_iter().map(|pid| figure(pid, name)).sum()
    }

    /// Of its whole family.
    pub fn usage(&self) -> Usage {
        let files: Vec<_> = family(self.0.id()).into_iter().flat_map(descriptors).collect();
        let is_tiles = |file: &&PathBuf| {
            fs::read_link(file).is_ok_and(|name| name.starts_with("/memfd:tiles (deleted)"))
        };
        let tiles = files.iter().find(is_tiles).and_then(|file| file.metadata().ok());
        let kibibytes = self.figure("RssAnon") + tiles.map_or(0, |file| file.blocks() / 2);
        Usage {
            anonymous_mebibytes: kibibytes as f64 / 1024.0,
            descriptors: files.len(),
            threads: self.figure("Threads"),
        }
    }

    /// Its usage once that has not changed for longer than spare threads live.
    pub fn steady_usage(&self) -> Usage {
        let (mut last, mut since) = (self.usage(), Instant::now());
        eventually(|| {
            let now = self.usage();
            if (now.descriptors, now.threads) != (last.descriptors, last.threads) {
                (last, since) = (now, Instant::now());
            }
            ensure(since.elapsed().as_secs() > 11, || format!("{now:?} is new")).map(|()| now)
        })
    }

    /// Waits until it has the descriptors and threads that it had, and at most `slack` MiB more.
    #[track_caller]
    pub fn wait_for_usage(&self, before: Usage, slack: f64) -> Usage {
        eventually(|| {
            let now = self.usage();
            let is_back = (now.descriptors, now.threads) == (before.descriptors, before.threads)
                && now.anonymous_mebibytes <= before.anonymous_mebibytes + slack;
            ensure(is_back, || format!("{before:?} has become {now:?}")).map(|()| now)
        })
    }

    pub fn is_running(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually(|| self.0.try_wait().unwrap().ok_or("the process is still running".into()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The output of a command that must have succeeded.
#[track_caller]
pub fn stdout(output: Output) -> String {
    assert!(
        output.status.success(),
        "{}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// The complaint of a command that must have exited with `code`.
#[track_caller]
pub fn stderr(output: Output, code: i32) -> String {
    let text = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(code), "{text}");
    text
}
