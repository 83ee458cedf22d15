//! A throw-away guest from start to end, under emulation.

use std::ffi::OsStr;
use std::process::Command;

use crate::meter::milliseconds;
use crate::report::{Report, Samples, Target, in_turn};
use crate::support::stdout;

/// The seconds for `run -- true`, and those that a Wayland desktop adds. A first run builds the image.
pub fn times<const N: usize>(programs: [&OsStr; N]) -> [[Samples; 2]; N] {
    let folder = tempfile::tempdir().unwrap();
    let run = |program: &OsStr, options: &[&str]| {
        let mut run = Command::new(program);
        run.current_dir(&folder).args(["run", "--quiet"]).args(options).args(["--", "true"]);
        milliseconds(|| drop(stdout(run.output().unwrap()))) / 1000.0
    };
    programs.iter().for_each(|program| _ = run(program, &["--desktop", "wayland"]));
    in_turn(5, programs, |program| {
        let bare = run(program, &[]);
        [bare, run(program, &["--desktop", "wayland"]) - bare]
    })
}

pub fn measure(report: &mut Report) {
    let [[bare, desktop]] = times([env!("CARGO_BIN_EXE_virtgpud").as_ref()]);
    report.figure("`run -- true`, s", &bare, None);
    report.figure("What `--desktop wayland` adds, s", &desktop, Some(Target::AtMost(2.0)));
}
