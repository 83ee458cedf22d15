//! 2D page flips at 60 Hz, delivered to a GPU socket, against QEMU's vhost-user-gpu.

use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::{Arc, Mutex};

use virtgpud_test_vmm::gpu_socket::{GpuSocket, Message};

use crate::harness::peers;
use crate::meter::{beat, cpu_milliseconds, milliseconds};
use crate::report::{Report, Samples, Target, in_turn};
use crate::support::{Backend, DEADLINE, Picture, wait_until};
use crate::vmm::command::*;
use crate::vmm::{Flavour, Vm};

const WARM_UP: u32 = 20;
const FLIPS: u32 = 180;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Patch,
    All,
}

/// What has come over the GPU socket.
#[derive(Default)]
struct Seen {
    surface: Picture,
    bytes: usize,
    /// How often the marked pixel has changed.
    frames: u32,
}

/// Reads as QEMU does: a whole message, and then a copy into the surface.
fn watch(socket: UnixStream, seen: &Mutex<Seen>) -> virtgpud_test_vmm::Result<()> {
    let mut socket = GpuSocket::try_new(socket, 0, DEADLINE)?;
    loop {
        let message = socket.try_receive(&[])?;
        let seen = &mut *seen.lock().unwrap();
        match message {
            Message::Scanout { width, height, .. }
                if seen.surface.has_size(width, height).is_err() =>
            {
                seen.surface = Picture::solid(width, height, 0)
            }
            Message::Update { rect: [x, y, width, _], pixels, .. } => {
                let mark = seen.surface.at(300, 300);
                for (y, row) in (y..).zip(pixels.chunks(width as usize)) {
                    seen.surface.pixels[(y * seen.surface.width + x) as usize..][..row.len()]
                        .copy_from_slice(row);
                }
                seen.frames += u32::from(seen.surface.at(300, 300) != mark);
            }
            _ => {}
        }
        seen.bytes = socket.bytes_received();
    }
}

pub struct Flipper {
    pub backend: Backend,
    pub vm: Vm,
    pictures: Vec<Picture>,
    change: Change,
}

impl Flipper {
    pub fn new(backend: Backend, mut vm: Vm, (width, height): (u32, u32), change: Change) -> Self {
        let count = if change == Change::All { 3 } else { 1 };
        let pictures: Vec<_> =
            (0..count).map(|seed| Picture::pattern(width, height, seed)).collect();
        (1..=2).for_each(|buffer| vm.create(buffer, &pictures[0]));
        Self { backend, vm, pictures, change }
    }

    fn patch(frame: u32) -> Picture {
        Picture::pattern(64, 64, frame + 1)
    }

    /// As Linux does it: all of the buffer is declared damaged. Returns the guest's wait.
    pub fn flip(&mut self, frame: u32) -> f64 {
        let (buffer, picture) =
            (1 + frame % 2, &self.pictures[frame as usize % self.pictures.len()]);
        match self.change {
            Change::Patch => self.vm.paint(buffer, 290, 290, &Self::patch(frame)),
            Change::All => self.vm.paint(buffer, 0, 0, picture),
        }
        let whole = [0, 0, picture.width, picture.height];
        milliseconds(|| {
            self.vm.run([
                transfer_2d(buffer, whole, 0),
                set_scanout(0, buffer, whole),
                flush(buffer, whole),
            ])
        })
    }

    fn expected(&self, frame: u32) -> Picture {
        let mut picture = self.pictures[frame as usize % self.pictures.len()].clone();
        if self.change == Change::Patch {
            picture.paste(290, 290, &Self::patch(frame));
        }
        picture
    }
}

/// For each flip: the backend's CPU and the guest's wait in milliseconds, and the KiB sent. Last,
/// the percentage of frames that arrived.
pub fn run(backend: Backend, size: (u32, u32), change: Change, rate: u32) -> [f64; 4] {
    let vm = Vm::connect(&backend, Flavour::Plain);
    let (socket, seen) = (vm.vmm.send_gpu_socket(), Arc::new(Mutex::new(Seen::default())));
    let shared = seen.clone();
    std::thread::spawn(move || watch(socket, &shared));
    let mut flipper = Flipper::new(backend, vm, size, change);
    let count = |flipper: &Flipper, frame| {
        let expected = flipper.expected(frame);
        wait_until("the frame has arrived", || seen.lock().unwrap().surface == expected);
        let seen = seen.lock().unwrap();
        [
            cpu_milliseconds(&flipper.backend.process),
            seen.bytes as f64 / 1024.0,
            f64::from(seen.frames) * 100.0,
        ]
    };
    beat(rate, WARM_UP).for_each(|frame| _ = flipper.flip(frame));
    let before = count(&flipper, WARM_UP - 1);
    let waits = Samples(beat(rate, FLIPS).map(|frame| flipper.flip(WARM_UP + frame)).collect());
    let after = count(&flipper, WARM_UP + FLIPS - 1);
    let [cpu, sent, arrived] =
        [0, 1, 2].map(|index| (after[index] - before[index]) / f64::from(FLIPS));
    [cpu, waits.median(), sent, arrived]
}

fn start(is_ours: bool) -> Backend {
    if is_ours {
        return Backend::start("--resolution 1920x1080");
    }
    peers::start(&mut Command::new(peers::path("usr/lib/qemu/vhost-user-gpu")))
}

pub fn measure(report: &mut Report) {
    const PEER: &str = "vhost-user-gpu";
    let both =
        |change| in_turn(5, [true, false], |is_ours| run(start(is_ours), (1920, 1080), change, 60));
    let [[cpu, wait, sent, arrived], theirs] = both(Change::Patch);
    report.compare("Flip, 64x64 changed: CPU, ms", &cpu, (PEER, &theirs[0]), Target::AtMost(0.3));
    report.compare(
        "Flip, 64x64 changed: guest's wait, ms",
        &wait,
        (PEER, &theirs[1]),
        Target::AtMost(1.0 / 3.0),
    );
    report.figure("Flip, 64x64 changed: KiB sent", &sent, Some(Target::AtMost(64.0)));
    report.figure("Flip, 64x64 changed: frames that arrive, %", &arrived, None);
    let [[cpu, wait, _, arrived], theirs] = both(Change::All);
    report.compare(
        "Flip, all changed: guest's wait, ms",
        &wait,
        (PEER, &theirs[1]),
        Target::AtMost(0.5),
    );
    report.compare("Flip, all changed: CPU, ms", &cpu, (PEER, &theirs[0]), Target::AtMost(0.9));
    report.figure("Flip, all changed: frames that arrive, %", &arrived, None);

    let mut frames = [0, 1, 2].map(|seed| Picture::pattern(1920, 1080, seed).pixels);
    let copies = beat(60, 60).map(|_| {
        frames.rotate_left(1);
        let [from, to, _] = &mut frames;
        milliseconds(|| std::hint::black_box(to).copy_from_slice(from))
    });
    report.figure("Limit: a plain copy of a 1080p frame, ms", &Samples(copies.collect()), None);
}
