//! This build beside the program that `BASELINE` names, to see what a change has cost.

use std::ffi::OsString;
use std::fs::File;
use std::process::Command;

use rustix::fs::{Advice, fadvise};

use crate::flip::{self, Change, Flipper};
use crate::glmark::{self, Subject};
use crate::meter::{beat, milliseconds, pss_mebibytes};
use crate::report::{Report, Samples, Target, in_turn};
use crate::screens::{self, Screen};
use crate::support::{Backend, stdout};
use crate::tight::{TIGHT, TightViewer};
use crate::vmm::{Flavour, Vm};
use crate::{crowd, large, remote, shadow};

const PEER: &str = "the baseline";
/// How much worse than the baseline a cost, and a rate, may be.
const COST: Target = Target::AtMost(1.03);
const RATE: Target = Target::AtLeast(0.97);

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

/// Drops a program's file from the page cache. The kernel caches a file that was just written in larger
/// pieces than one that it has read, and maps whole pieces, which adds about 3 MiB of PSS.
fn evict(program: &OsString) {
    let file = File::open(program).unwrap();
    file.sync_all().unwrap();
    fadvise(&file, 0, None, Advice::DontNeed).unwrap();
}

/// This build, and the baseline.
fn programs() -> Option<[OsString; 2]> {
    let baseline = std::env::var_os("BASELINE");
    baseline.is_none().then(|| eprintln!("    skipped, as BASELINE is not set"));
    Some([env!("CARGO_BIN_EXE_virtgpud").into(), baseline?])
}

fn start(program: &OsString, options: &str) -> Backend {
    start_on("--socket-path", program, options)
}

/// `transport` is the flag for the GPU's socket.
fn start_on(transport: &str, program: &OsString, options: &str) -> Backend {
    let mut command = Command::new(program);
    command.arg(transport).args("gpu.sock --control control.sock --config /dev/null".split(' '));
    Backend::spawn(command.args(options.split(' ')), tempfile::tempdir().unwrap())
        .ready("waiting for a VMM")
}

/// Compares the first figures of both programs, which have these names.
fn compare<const FIGURES: usize>(
    report: &mut Report,
    names: &[impl AsRef<str>],
    [ours, theirs]: [[Samples; FIGURES]; 2],
    target: Target,
) {
    for (name, (ours, theirs)) in names.iter().zip(ours.iter().zip(&theirs)) {
        report.compare(name.as_ref(), ours, (PEER, theirs), target);
    }
}

/// Milliseconds from a backend's start until it listens, and for the whole of `virtgpud status`.
fn start_and_ask(program: &OsString) -> [f64; 2] {
    let mut backend = None;
    let starting = milliseconds(|| backend = Some(start(program, "--renderer software")));
    let mut status = Command::new(program);
    status.args(["status", "--control"]).arg(backend.as_ref().unwrap().path("control.sock"));
    let asking = (0..9).map(|_| milliseconds(|| drop(stdout(status.output().unwrap()))));
    [starting, Samples(asking.collect()).median()]
}

pub fn measure_2d(report: &mut Report) {
    let Some(programs) = programs() else { return };
    let programs = programs.each_ref();
    programs.into_iter().for_each(evict);
    let both = in_turn(3, programs, |it| memory(start(it, screens::OPTIONS)));
    compare(report, &["PSS: no VMM, MiB", "PSS: 1080p in motion, one viewer, MiB"], both, COST);
    let both = in_turn(21, programs, start_and_ask);
    compare(report, &["Start to listening, software 3D, ms", "`virtgpud status`, ms"], both, COST);
    let both = in_turn(5, programs, |it| remote::latency(Screen::of(start(it, screens::OPTIONS))));
    compare(report, &["Small flush to a viewer, ms"], both, COST);
    // These figures are 95th percentiles on busy cores, which differ widely between runs.
    let both = in_turn(9, programs, |it| crowd::run(start(it, crowd::OPTIONS)));
    compare(
        report,
        &["Beside 8 viewers: pointer event, ms", "Beside 8 viewers: API call, ms"],
        both,
        COST,
    );
    for (change, name) in [(Change::Patch, "64x64"), (Change::All, "all")] {
        let flip = |it| flip::run(start(it, "--resolution 1920x1080"), (1920, 1080), change, 60);
        let names = ["CPU", "guest's wait"].map(|it| format!("Flip, {name} changed: {it}, ms"));
        compare(report, &names, in_turn(11, programs, flip), COST);
    }
}

pub fn measure_encoding(report: &mut Report) {
    let Some(programs) = programs() else { return };
    let programs = programs.each_ref();
    let scenarios =
        [("typing", remote::typing()), ("scrolling", remote::scrolling()), ("3D", remote::scene())];
    for (name, scenario) in scenarios {
        let play = |it| remote::play(Screen::of(start(it, screens::OPTIONS)), &scenario);
        let names = ["CPU a frame, ms", "KiB a frame"].map(|it| format!("Tight, {name}: {it}"));
        compare(report, &names, in_turn(5, programs, play), COST);
    }
    let pictures = large::pictures();
    let both = in_turn(5, programs, |it| large::frame_rates(start(it, large::OPTIONS), &pictures));
    let names = large::ENCODINGS.map(|it| format!("4K in motion, {it}: frames a second"));
    compare(report, &names, both, RATE);
}

pub fn measure_draws(report: &mut Report) {
    let Some(programs) = programs() else { return };
    let both =
        in_turn(9, programs.each_ref(), |it| shadow::small_draws(start(it, shadow::OPTIONS)));
    compare(report, &["10,000 small draws: frames a second"], both, Target::AtLeast(0.95));
}

pub fn measure_3d(report: &mut Report) {
    let Some(programs) = programs() else { return };
    for (subject, name) in [
        (Subject::Window, "glmark2, frames to QEMU"),
        (Subject::VfioUser, "glmark2, over vfio-user"),
    ] {
        let backend = |it| start_on(subject.setup().transport(), it, glmark::OPTIONS);
        let both = in_turn(5, programs.each_ref(), |it| glmark::in_guest(backend(it), subject));
        compare(report, &[name], both, RATE);
    }
}

pub fn measure_boot(report: &mut Report) {
    let Some(programs) = programs() else { return };
    let both = crate::boot::times(programs.each_ref().map(OsString::as_os_str));
    compare(report, &["`run -- true`, s", "What `--desktop wayland` adds, s"], both, COST);
}
