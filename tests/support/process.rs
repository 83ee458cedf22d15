//! Child processes that end with the test.

use std::process::{Child, Command, ExitStatus, Output};
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process};

use super::{ensure, eventually};

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub anonymous_mebibytes: f64,
    pub descriptors: usize,
    pub threads: u64,
}

pub struct Process(pub Child);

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
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// A number in `/proc/PID/status`.
    pub fn figure(&self, name: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        line.unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }

    pub fn usage(&self) -> Usage {
        Usage {
            anonymous_mebibytes: self.figure("RssAnon") as f64 / 1024.0,
            descriptors: std::fs::read_dir(format!("/proc/{}/fd", self.0.id())).unwrap().count(),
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
