//! What a process and its children have used, from `/proc`, and a steady beat.

use std::fs;
use std::time::{Duration, Instant};

use crate::support::{Process, family};

fn sum_over_threads(pid: u32, file: &str, read: impl Fn(&str) -> f64) -> f64 {
    let threads = |pid| fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten();
    family(pid)
        .into_iter()
        .flat_map(threads)
        .filter_map(|thread| fs::read_to_string(thread.unwrap().path().join(file)).ok())
        .map(|text| read(&text))
        .sum()
}

fn field(status: &str, name: &str) -> f64 {
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

/// In user and kernel mode, of the threads that are alive.
pub fn cpu_milliseconds(process: &Process) -> f64 {
    cpu_milliseconds_of(process.0.id())
}

pub fn cpu_milliseconds_of(pid: u32) -> f64 {
    sum_over_threads(pid, "schedstat", |text| field(text, "") / 1e6)
}

pub fn wake_ups(process: &Process) -> f64 {
    sum_over_threads(process.0.id(), "status", |text| field(text, "voluntary_ctxt_switches:"))
}

/// Each shared page counts in equal parts for all who map it.
pub fn pss_mebibytes(process: &Process) -> f64 {
    let rollup =
        |pid| fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).expect("it takes root");
    family(process.0.id()).into_iter().map(|pid| field(&rollup(pid), "Pss:")).sum::<f64>() / 1024.0
}

pub fn milliseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1000.0
}

/// Counts up to `count`, `rate` times a second.
pub fn beat(rate: u32, count: u32) -> impl Iterator<Item = u32> {
    let start = Instant::now();
    (0..count).inspect(move |&tick| {
        std::thread::sleep(
            (start + Duration::from_secs(tick.into()) / rate)
                .saturating_duration_since(Instant::now()),
        );
    })
}
