//! Saving and restoring a desktop, beside QEMU with its own 2D GPU, and the pause of a migration.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::harness::hosts::Hosts;
use crate::harness::own_vm::OwnVm;
use crate::harness::{DESKTOP_IMAGE, Guest};
use crate::meter::milliseconds;
use crate::report::{Report, Target, in_turn};
use crate::support::stdout;

const PEER: &str = "QEMU's own 2D GPU";

fn vm(qemu: &str) -> OwnVm<'_> {
    OwnVm {
        options: "--renderer software --no-vulkan",
        qemu,
        new_qemu: true,
        image: &DESKTOP_IMAGE,
    }
}

/// Starts XFCE, and waits until the guest is idle.
fn start_desktop(guest: &mut Guest) {
    guest.start_udev();
    guest.run("cp /etc/xdg/xfce4/panel/default.xml /etc/xdg/xfce4/xfconf/xfce-perchannel-xml/xfce4-panel.xml");
    guest.spawn("desktop", "env HOME=/root xinit /usr/bin/dbus-run-session startxfce4 -- :0");
    guest.wait_for("pidof xfce4-panel && pidof xfdesktop");
    let idle = "$(awk '{ print int($2 * 100) }' /proc/uptime)";
    guest.wait_for(&format!("before={idle}; sleep 3; test $(({idle} - before)) -gt 270"));
}

/// Each saves the guest to the disk and ends it, and then restores it. They return it, and the two times.
type Method = fn(Guest, &Path) -> (Guest, [f64; 2]);

fn with_us(mut guest: Guest, file: &Path) -> (Guest, [f64; 2]) {
    let saving =
        milliseconds(|| drop(stdout(guest.backend.run(&["save", file.to_str().unwrap()]))));
    guest.backend.process.wait();
    let began = now();
    let mut guest = vm("-m 1G").restore(file);
    let restoring = milliseconds_to_resume(began, &mut guest);
    (guest, [saving, restoring])
}

/// Seconds since 1970, as in QEMU's events.
fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

fn milliseconds_to_resume(began: f64, guest: &mut Guest) -> f64 {
    (guest.qmp.as_mut().unwrap().event("RESUME") - began) * 1000.0
}

/// Waits for QEMU's word that its migration has ended.
fn wait_for_migration(guest: &mut Guest) {
    while guest.qmp("query-migrate")["status"] != "completed" {
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn with_qemu(mut guest: Guest, file: &Path) -> (Guest, [f64; 2]) {
    let uri = format!("file:{}", file.display());
    let saving = milliseconds(|| {
        guest.qmp("stop");
        guest.qmp_with("migrate-set-parameters", json!({ "max-bandwidth": 1u64 << 50 }));
        guest.qmp_with("migrate", json!({ "uri": uri }));
        wait_for_migration(&mut guest);
        File::open(file).unwrap().sync_all().unwrap();
    });
    guest.qmp("quit");
    guest.backend.process.wait();
    let restoring = milliseconds(|| {
        guest = vm(&format!("-m 1G -incoming {uri}")).start_alone();
        wait_for_migration(&mut guest);
        guest.qmp("cont");
    });
    (guest, [saving, restoring])
}

pub fn measure_saving(report: &mut Report) {
    let mut guests = [vm("-m 1G").boot(), vm("-m 1G").start_alone().booted()].map(Some);
    guests.iter_mut().flatten().for_each(start_desktop);
    let [ours, theirs] = in_turn(7, [0, 1], |subject| {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let file = folder.path().join("desktop.vm");
        let methods: [Method; 2] = [with_us, with_qemu];
        let (mut guest, [saving, restoring]) =
            methods[subject](guests[subject].take().unwrap(), &file);
        guest.run("pidof xfce4-panel");
        guests[subject] = Some(guest);
        [saving, restoring, file.metadata().unwrap().len() as f64 / f64::from(1 << 20)]
    });
    for (index, work) in ["Saving XFCE, ms", "Restoring it, ms"].into_iter().enumerate() {
        report.compare(work, &ours[index], (PEER, &theirs[index]), Target::AtMost(1.3));
    }
    report.figure("The file of that desktop, MiB", &ours[2], None);
    report.figure("The same with QEMU's own 2D GPU, MiB", &theirs[2], None);
}

pub fn measure_migration(report: &mut Report) {
    let (vm, hosts) = (vm("-m 1G"), Hosts::start());
    let mut guest = vm.boot();
    start_desktop(&mut guest);
    guest.spawn("glmark2", "env DISPLAY=:0 glmark2 --run-forever -b texture:duration=2");
    guest.wait_for("grep -q FPS /tmp/glmark2.log");
    let (mut guest, mut from) = (Some(guest), 0);
    let [[pause]] = in_turn(9, [()], |()| {
        let (mut moved, seconds) = hosts.migrate(guest.take().unwrap(), vm, from);
        moved.run(": >/tmp/glmark2.log");
        moved.wait_for("grep -q FPS /tmp/glmark2.log");
        (guest, from) = (Some(moved), 1 - from);
        [seconds * 1000.0]
    });
    let work = "The pause of a migration over TLS, of XFCE with glmark2, ms";
    report.figure(work, &pause, Some(Target::AtMost(500.0)));
}
