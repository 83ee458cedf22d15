//! How cost grows with the work.

use crate::flip::{self, Change, Flipper};
use crate::meter::{beat, cpu_milliseconds};
use crate::report::Report;
use crate::support::{Backend, Picture};
use crate::tight::{TIGHT, TightViewer};
use crate::vmm::Vm;
use crate::vmm::command::*;

pub fn measure(report: &mut Report) {
    let sizes =
        [(1280, 720), (1920, 1080), (2560, 1440), (3840, 2160)].map(|size @ (width, height)| {
            let [cpu, ..] = flip::run(
                Backend::start(&format!("--resolution {width}x{height}")),
                size,
                Change::All,
                30,
            );
            (format!("{height}p"), cpu * 1e6 / f64::from(width * height))
        });
    report.series("CPU for a flip with all changed, ns a pixel", sizes);
    let at = |cost: fn(u32) -> f64| move |count: u32| (count.to_string(), cost(count));
    report.series("CPU for a moving 720p frame, ms a Tight viewer", [1, 2, 8, 32].map(at(viewers)));
    report.series(
        "CPU for a 720p flip with 64x64 changed, ms, by backends on the host",
        [1, 4, 16].map(at(backends)),
    );
    report.series(
        "CPU to make, fill and free a resource, µs, by resources alive",
        [100, 1000, 10_000].map(at(resources)),
    );
}

fn viewers(count: u32) -> f64 {
    let (backend, mut vm) =
        Vm::start("--renderer 2d --resolution 1280x720 --vnc 127.0.0.1:0 --insecure");
    let frames: Vec<_> = (0..40).map(|frame| Picture::waves(1280, 720, frame)).collect();
    vm.show(0, 1, &frames[0]);
    let mut viewers: Vec<_> =
        (0..count).map(|_| TightViewer::connect(&backend.vnc_address(0), &TIGHT)).collect();
    let mut before = 0.0;
    for (index, frame) in frames.iter().enumerate() {
        if index == 10 {
            before = cpu_milliseconds(&backend.process);
        }
        vm.update(1, 0, 0, frame);
        for viewer in &mut viewers {
            viewer.decodes = index + 1 == frames.len();
            viewer.update();
        }
    }
    assert!(viewers.iter().all(|viewer| viewer.rfb.picture.psnr(&frames[39]) > 40.0));
    (cpu_milliseconds(&backend.process) - before) / 30.0 / f64::from(count)
}

fn backends(count: u32) -> f64 {
    let start = |_| {
        let (backend, vm) =
            Vm::start("--renderer 2d --resolution 1280x720 --vnc 127.0.0.1:0 --insecure");
        let viewer = TightViewer::connect(&backend.vnc_address(0), &TIGHT);
        (Flipper::new(backend, vm, (1280, 720), Change::Patch), viewer)
    };
    let mut all: Vec<_> = (0..count).map(start).collect();
    let mut run = |frames| {
        for frame in beat(30, frames) {
            for (flipper, viewer) in &mut all {
                flipper.flip(frame);
                viewer.update();
            }
        }
        all.iter().map(|(flipper, _)| cpu_milliseconds(&flipper.backend.process)).sum::<f64>()
    };
    let before = run(10);
    (run(60) - before) / 60.0 / f64::from(count)
}

fn resources(count: u32) -> f64 {
    const ROUNDS: u32 = 5000;
    let (backend, mut vm) = Vm::start("--renderer software");
    let make = |id| {
        [create_3d(id, 16, 16), attach_backing(id, &[(1 << 20, 1024)]), attach_resource(1, id)]
    };
    vm.run([create_context(1)].into_iter().chain((2..2 + count).flat_map(make)));
    let before = cpu_milliseconds(&backend.process);
    let cycle = make(1).into_iter().chain([transfer_3d(true, 1, 1, [0, 0, 16, 16], 0), unref(1)]);
    vm.run(cycle.cycle().take(5 * ROUNDS as usize));
    (cpu_milliseconds(&backend.process) - before) * 1000.0 / f64::from(ROUNDS)
}
