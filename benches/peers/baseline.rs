//! This build beside the program that `BASELINE` names, to see what a change has cost.

use std::ffi::OsString;
use std::process::Command;

use crate::flip::{self, Change, Flipper};
use crate::glmark::{self, Subject};
use crate::meter::{beat, pss_mebibytes};
use crate::report::{Report, Samples, Target, in_turn};
use crate::screens::{self, Screen};
use crate::support::Backend;
use crate::tight::{TIGHT, TightViewer};
use crate::vmm::{Flavour, Vm};
use crate::{crowd, remote};

const PEER: &str = "the baseline";

/// The PSS before a VMM has come, and the most with a viewer of a moving 1080p screen.
fn memory(backend: Backend) -> [f64; 2] {
    let (idle, vm) = (pss_mebibytes(&backend.process), Vm::connect(&backend, Flavour::Qemu));
    let mut flipper = Flipper::new(backend, vm, (1920, 1080), Change::All);
    let mut viewer = TightViewer::connect(&flipper.backend.vnc_address(0), &TIGHT);
    // A viewer that falls behind holds a frame of its own. Sooner or later, every real one does.
    flipper.flip(2);
    viewer.settle();
    let samples = beat(30, 60).map(|frame| {
        flipper.flip(frame);
        viewer.update();
        pss_mebibytes(&flipper.backend.process)
    });
    [idle, samples.fold(0.0, f64::max)]
}

/// This build, and the baseline.
fn programs() -> Option<[OsString; 2]> {
    let baseline = std::env::var_os("BASELINE");
    baseline.is_none().then(|| eprintln!("    skipped, as BASELINE is not set"));
    Some([env!("CARGO_BIN_EXE_virtgpud").into(), baseline?])
}

fn start(program: &OsString, options: &str) -> Backend {
    let mut command = Command::new(program);
    command.args("--socket-path gpu.sock --control control.sock --config /dev/null".split(' '));
    Backend::spawn(command.args(options.split(' ')), tempfile::tempdir().unwrap())
        .ready("waiting for a VMM")
}

/// Reports the first figures of both programs, without a verdict.
fn list<const FIGURES: usize>(
    report: &mut Report,
    names: &[&str],
    [ours, theirs]: [[Samples; FIGURES]; 2],
) {
    for (name, (ours, theirs)) in names.iter().zip(ours.iter().zip(&theirs)) {
        report.figure(name, ours, None);
        report.figure("The same for the baseline", theirs, None);
    }
}

pub fn measure_2d(report: &mut Report) {
    let Some(programs) = programs() else { return };
    let programs = programs.each_ref();
    let both = in_turn(3, programs, |it| memory(start(it, screens::OPTIONS)));
    list(report, &["PSS: no VMM, MiB", "PSS: 1080p in motion, one viewer, MiB"], both);
    let both = in_turn(5, programs, |it| remote::latency(Screen::of(start(it, screens::OPTIONS))));
    list(report, &["Small flush to a viewer, ms"], both);
    let both = in_turn(1, programs, |it| crowd::run(start(it, crowd::OPTIONS)));
    list(report, &["Beside 8 viewers: pointer event, ms", "Beside 8 viewers: API call, ms"], both);
    for (change, name) in [(Change::Patch, "64x64"), (Change::All, "all")] {
        let flip = |it| flip::run(start(it, "--resolution 1920x1080"), (1920, 1080), change, 60);
        let [ours, theirs] = in_turn(11, programs, flip);
        for (index, figure) in ["CPU", "guest's wait"].into_iter().enumerate() {
            let work = format!("Flip, {name} changed: {figure}, ms");
            report.compare(&work, &ours[index], (PEER, &theirs[index]), Target::AtMost(1.05));
        }
    }
}

pub fn measure_3d(report: &mut Report) {
    let Some(programs) = programs() else { return };
    let score = |it| glmark::in_guest(start(it, glmark::OPTIONS), Subject::Window);
    let [[ours, _], [theirs, _]] = in_turn(5, programs.each_ref(), score);
    report.compare("glmark2, frames to QEMU", &ours, (PEER, &theirs), Target::AtLeast(0.95));
}

pub fn measure_boot(report: &mut Report) {
    let Some(programs) = programs() else { return };
    let both = crate::boot::times(programs.each_ref().map(OsString::as_os_str));
    list(report, &["`run -- true`, s", "What `--desktop wayland` adds, s"], both);
}
