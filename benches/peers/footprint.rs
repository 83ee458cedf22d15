//! Start-up, memory and idleness.

use std::time::Duration;

use crate::flip::{Change, Flipper};
use crate::meter::{beat, milliseconds, wake_ups};
use crate::report::{Report, Target, in_turn};
use crate::support::Backend;
use crate::tight::{TIGHT, TightViewer};
use crate::vmm::Vm;

pub fn measure(report: &mut Report) {
    let [[with_vulkan], [without]] = in_turn(9, ["", "--no-vulkan"], |options| {
        let mut backend = None;
        [milliseconds(|| backend = Some(Backend::start(&format!("--renderer software {options}"))))]
    });
    report.figure("Start to listening, software 3D, ms", &with_vulkan, Some(Target::AtMost(250.0)));
    report.figure("The same with `--no-vulkan`, ms", &without, None);

    let [[memory, _], [_, idle]] = in_turn(3, ["2d", "software"], |renderer| {
        let (backend, vm) = Vm::start(&format!(
            "--renderer {renderer} --resolution 1920x1080 --vnc 127.0.0.1:0 --insecure"
        ));
        let mut flipper = Flipper::new(backend, vm, (1920, 1080), Change::All);
        let mut viewer = TightViewer::connect(&flipper.backend.vnc_address(0), &TIGHT);
        let mut most = 0f64;
        for frame in beat(30, 60) {
            flipper.flip(frame);
            viewer.update();
            most = most.max(flipper.backend.process.usage().anonymous_mebibytes);
        }
        let last = flipper.backend.screenshot();
        while viewer.rfb.picture != last {
            viewer.update();
        }
        // Spare encoding threads end after ten seconds.
        std::thread::sleep(Duration::from_secs(11));
        let before = wake_ups(&flipper.backend.process);
        std::thread::sleep(Duration::from_secs(5));
        [most, wake_ups(&flipper.backend.process) - before]
    });
    report.figure(
        "Anonymous memory: 2D, 1080p, two buffers, one viewer, MiB",
        &memory,
        Some(Target::AtMost(64.0)),
    );
    report.figure(
        "Wake-ups in 5 idle seconds, with 3D and a viewer",
        &idle,
        Some(Target::AtMost(0.0)),
    );
}
