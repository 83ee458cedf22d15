//! What eight viewers of a scrolling screen cost someone else: a pointer event, and a call of the API.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::frames::{self, LETTER};
use crate::meter::{beat, milliseconds};
use crate::report::{Report, Samples, Target, in_turn};
use crate::rfb::Viewer;
use crate::support::{Backend, wait_until};
use crate::tight::{TIGHT, TightViewer};
use crate::vmm::{Flavour, Frontend, Vm};

pub const OPTIONS: &str =
    "--renderer 2d --resolution 1920x1080 --vnc 127.0.0.1:0 --insecure --tablet-socket tablet";
const VIEWERS: usize = 8;
/// Two axes, and the end of the report.
const EVENTS: usize = 3;
/// Pointer events and calls of the API, in turn. They come 47 times a second, each after a delay that
/// varies, so that they meet every moment of a frame.
const STEPS: u32 = 600;

fn call(backend: &Backend) {
    let (mut socket, mut answer) =
        (UnixStream::connect(backend.path("control.sock")).unwrap(), String::new());
    socket
        .write_all(b"GET /v1/status HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        .unwrap();
    socket.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 200"));
}

/// Gives the tablet room for one report.
fn offer_buffers(tablet: &mut Frontend) {
    (0..EVENTS).for_each(|_| tablet.rings[0].offer(&tablet.ram, &[], 1, 8));
}

/// The 95th percentiles of the pointer and of the API in milliseconds, and a viewer's updates a second.
pub fn run(backend: Backend) -> [f64; 3] {
    let (page, mut vm) = (frames::page(), Vm::connect(&backend, Flavour::Qemu));
    let screen = |line: u32| page.crop([0, line.abs_diff(100) * LETTER.1, 1920, 1080]);
    vm.show(0, 1, &screen(0));
    let mut tablet =
        Frontend::new(UnixStream::connect(backend.path("tablet")).unwrap(), Flavour::Qemu);
    tablet.start();
    offer_buffers(&mut tablet);
    wait_until("the tablet runs", || backend.status()["input"][0] == "tablet");
    let (mut pointer, is_over) = (Viewer::connect(&backend, &[]), AtomicBool::new(false));
    let mut viewers: Vec<_> =
        (0..VIEWERS).map(|_| TightViewer::connect(&backend.vnc_address(0), &TIGHT)).collect();
    viewers.iter_mut().for_each(TightViewer::update);

    std::thread::scope(|scope| {
        let watch = |viewer: &mut TightViewer| {
            viewer.decodes = false;
            std::iter::from_fn(|| (!is_over.load(SeqCst)).then(|| viewer.update())).count()
        };
        let watchers: Vec<_> =
            viewers.iter_mut().map(|viewer| scope.spawn(move || watch(viewer))).collect();
        let scroller = scope.spawn(|| {
            for line in beat(30, u32::MAX).take_while(|_| !is_over.load(SeqCst)) {
                vm.update(1, 0, 0, &screen(line % 200));
            }
            vm
        });
        let (mut moves, mut calls) = (Samples::default(), Samples::default());
        let time = milliseconds(|| {
            for step in beat(47, STEPS) {
                std::thread::sleep(Duration::from_micros(u64::from(step * 61 % 1000)));
                if step % 2 == 1 {
                    calls.0.push(milliseconds(|| call(&backend)));
                    continue;
                }
                moves.0.push(milliseconds(|| {
                    pointer.pointer(step, step, 0);
                    (0..EVENTS).for_each(|_| drop(tablet.rings[0].take(&tablet.ram)));
                }));
                // Linux hands the buffers back at once, and the next report waits for that.
                offer_buffers(&mut tablet);
            }
        });
        is_over.store(true, SeqCst);
        // One more change ends each viewer's wait.
        scroller.join().unwrap().update(1, 0, 0, &crate::support::Picture::solid(8, 8, 0x123456));
        let updates: usize = watchers.into_iter().map(|watcher| watcher.join().unwrap()).sum();
        [
            moves.percentile(95),
            calls.percentile(95),
            updates as f64 / VIEWERS as f64 / time * 1000.0,
        ]
    })
}

pub fn measure(report: &mut Report) {
    let [[pointer, api, updates]] = in_turn(3, [OPTIONS], |options| run(Backend::start(options)));
    let target = Some(Target::AtMost(15.0));
    report.figure(
        "Beside 8 scrolling viewers: pointer event, 95th percentile, ms",
        &pointer,
        target,
    );
    report.figure("Beside 8 scrolling viewers: API call, 95th percentile, ms", &api, target);
    report.figure("Updates a second to each of those, of 30", &updates, None);
}
