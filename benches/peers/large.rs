//! Large screens: what a second core gives at 4K, what reading a video back costs, and the memory that the largest one takes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::frames;
use crate::meter::{beat, cpu_milliseconds_of, milliseconds};
use crate::report::{Report, Samples, Target, in_turn};
use crate::support::{Backend, Picture, Process, stdout, wait_until};
use crate::tight::{H264, TIGHT, TightViewer, ZRLE};
use crate::vmm::command::{BGRX, attach_resource, create_2d, create_context, submit, transfer_2d};
use crate::vmm::{Flavour, Vm};

pub const OPTIONS: &str = "--renderer 2d --resolution 3840x2160 --vnc 127.0.0.1:0 --insecure";
/// The encodings of [`frame_rates`], in its order.
pub const ENCODINGS: [&str; 3] = ["JPEG", "ZRLE", "H.264"];
const UHD: (u32, u32) = (3840, 2160);
const PICTURES: u32 = 8;
const ROUND: Duration = Duration::from_secs(3);
const BAND: u32 = 64;

/// `picture` over and over, from `x` and `y` on.
pub fn repeated(picture: &Picture, (width, height): (u32, u32), x: u32, y: u32) -> Picture {
    Picture::draw(width, height, |at, row| {
        picture.at((x + at) % picture.width, (y + row) % picture.height)
    })
}

/// Makes a resource through a backing of one band, since the scripted guest has little memory.
fn upload(vm: &mut Vm, resource: u32, picture: &Picture) {
    vm.run([create_2d(resource, BGRX, picture.width, picture.height)]);
    vm.back(resource, picture.width, BAND);
    for top in (0..picture.height).step_by(BAND as usize) {
        let band = [0, top, picture.width, BAND.min(picture.height - top)];
        vm.paint(resource, 0, 0, &picture.crop(band));
        vm.run([transfer_2d(resource, band, 0)]);
    }
}

/// Keeps this thread, and all that it starts meanwhile, to the first `count` of its cores.
fn on_cores<T>(count: usize, work: impl FnOnce() -> T) -> T {
    let (all, mut some) = (sched_getaffinity(None).unwrap(), CpuSet::new());
    (0..CpuSet::MAX_CPU)
        .filter(|&core| all.is_set(core))
        .take(count)
        .for_each(|core| some.set(core));
    sched_setaffinity(None, &some).unwrap();
    let outcome = work();
    sched_setaffinity(None, &all).unwrap();
    outcome
}

/// Frames a second in each encoding. The guest and the viewer share the backend's cores.
pub fn frame_rates(backend: Backend, pictures: &[Picture]) -> [f64; 3] {
    let mut vm = Vm::connect(&backend, Flavour::Qemu);
    (1..).zip(pictures).for_each(|(resource, picture)| upload(&mut vm, resource, picture));
    // Back by other pictures. Two flips can reach the viewer as one, which must still be a change.
    let mut to_and_fro = (1..PICTURES).step_by(2).chain((2..=PICTURES).rev().step_by(2)).cycle();
    let mut flip = || vm.flip(0, to_and_fro.next().unwrap(), UHD.0, UHD.1);
    flip();
    [&[7, -32 + 8][..], &[ZRLE], &[H264, 7, -32 + 7]].map(|encodings| {
        let mut viewer = TightViewer::connect(&backend.vnc_address(0), encodings);
        viewer.decodes = false;
        let mut step = || {
            flip();
            viewer.update();
        };
        (0..PICTURES).for_each(|_| step());
        let start = Instant::now();
        let frames = std::iter::from_fn(|| (start.elapsed() < ROUND).then(&mut step)).count();
        let rate = frames as f64 / start.elapsed().as_secs_f64();
        let status = backend.status()["viewers"].as_array().unwrap().last().unwrap().clone();
        assert!(status["quality_reduction"].as_u64().unwrap_or(0) == 0, "{status}");
        rate
    })
}

/// Frames a second when so many threads each compress whole frames, and share nothing.
fn bare_rate(picture: &Picture, threads: usize) -> f64 {
    let (width, height, format) = (UHD.0 as usize, UHD.1 as usize, turbojpeg::PixelFormat::BGRX);
    let pixels = bytemuck::cast_slice(&picture.pixels);
    let image = turbojpeg::Image { pixels, width, pitch: width * 4, height, format };
    let work =
        || (0..20).for_each(|_| drop(turbojpeg::compress(image, 92, turbojpeg::Subsamp::None)));
    let time = milliseconds(|| {
        std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))))
    });
    (20 * threads) as f64 / time * 1000.0
}

/// A 3D scene in motion, at 4K.
pub fn pictures() -> Vec<Picture> {
    let scene = frames::scene();
    (0..PICTURES).map(|index| repeated(&scene[index as usize], UHD, 6 * index, 2 * index)).collect()
}

pub fn measure_cores(report: &mut Report) {
    let pictures = pictures();
    let options = format!("{OPTIONS} --video-encoder openh264");
    let [two, one] = in_turn(3, [2, 1], |cores| {
        let [jpeg, zrle, h264] =
            on_cores(cores, || frame_rates(Backend::start(&options), &pictures));
        [jpeg, zrle, h264, bare_rate(&pictures[0], cores)]
    });
    for (name, (two, one)) in ENCODINGS.into_iter().zip(two.iter().zip(&one)) {
        let work = format!("4K in motion on two cores, {name}: frames a second");
        report.compare(&work, two, ("virtgpud on one core", one), Target::AtLeast(1.7));
    }
    let gains = two[3].0.iter().zip(&one[3].0).map(|(two, one)| two / one);
    report.figure(
        "Limit: what a second core gives to libjpeg-turbo alone",
        &Samples(gains.collect()),
        None,
    );
}

/// For each frame of a video from `renderer`: the MiB that are read back, and the CPU of the device and the console.
fn readback_cost(renderer: &str, pictures: &[Picture]) -> [f64; 2] {
    const FRAMES: u32 = 80;
    const VIRGL_CCMD_NOP: u32 = 0;
    let (backend, mut vm) = Vm::start(&OPTIONS.replace("2d", renderer));
    vm.run([create_context(1)]);
    for (resource, picture) in (1..).zip(pictures) {
        upload(&mut vm, resource, picture);
        vm.run([attach_resource(1, resource), submit(1, &[VIRGL_CCMD_NOP])]);
    }
    vm.flip(0, PICTURES, 1920, 1080);
    let mut viewer = TightViewer::connect(&backend.vnc_address(0), &[H264, 7, -32 + 7]);
    viewer.decodes = false;
    let processes = ["device", "console"].map(|role| backend.child(role));
    let mut play = || {
        for resource in (1..=PICTURES).cycle().take(FRAMES as usize) {
            vm.flip(0, resource, 1920, 1080);
            viewer.update();
        }
        let mebibytes = backend.figure("/device/readback_bytes") as f64 / f64::from(1 << 20);
        [mebibytes, processes.map(cpu_milliseconds_of).iter().sum()]
    };
    let (before, after) = (play(), play());
    [0, 1].map(|figure| (after[figure] - before[figure]) / f64::from(FRAMES))
}

/// Mesa's software device stands in for a GPU, so the renderer's own CPU is left out. It is too slow for a video of 4K.
pub fn measure_readback(report: &mut Report) {
    let pan = |(index, frame): (u32, _)| repeated(frame, (1920, 1080), 6 * index, 2 * index);
    let pictures = Vec::from_iter((0..PICTURES).zip(&frames::scene()).map(pan));
    let renderers = ["software-egl-device", "software"];
    let [tiles, whole] = in_turn(3, renderers, |renderer| readback_cost(renderer, &pictures));
    for (figure, name) in ["MiB", "CPU of the device and the console, ms"].iter().enumerate() {
        let work = format!("A frame of a 1080p video, read back as YUV: {name}");
        report.compare(
            &work,
            &tiles[figure],
            ("virtgpud, as pixels", &whole[figure]),
            Target::AtMost(1.0 / 3.0),
        );
    }
}

/// The most MiB while a viewer watches, a recording runs and a screenshot is taken, as `window`
/// plays on `picture`.
fn peak_memory(picture: &Picture, window: &[Picture]) -> [f64; 1] {
    let (backend, mut vm) =
        Vm::start("--renderer 2d --resolution 8192x8192 --vnc 127.0.0.1:0 --insecure");
    let (is_over, has_shot) = (AtomicBool::new(false), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let watch = scope.spawn(|| {
            let samples = beat(200, u32::MAX).take_while(|_| !is_over.load(SeqCst));
            samples.map(|_| backend.process.usage().anonymous_mebibytes).fold(0.0, f64::max)
        });
        upload(&mut vm, 1, picture);
        vm.flip(0, 1, picture.width, picture.height);
        let mut viewer = TightViewer::connect(&backend.vnc_address(0), &TIGHT);
        let mut recorder =
            Process::start(&mut backend.command(&["record", "--duration", "10s", "video.mp4"]));
        wait_until("it records", || backend.path("video.mp4").exists());
        scope.spawn(|| {
            stdout(backend.run(&["screenshot", "screen.png"]));
            has_shot.store(true, SeqCst);
        });
        for frame in
            window.iter().cycle().take_while(|_| recorder.is_running() || !has_shot.load(SeqCst))
        {
            for top in (0..frame.height - BAND).step_by(BAND as usize) {
                vm.paint(1, 0, 0, &frame.crop([0, top, frame.width, BAND]));
                vm.run([transfer_2d(1, [100, 100 + top, frame.width, BAND], 0)]);
            }
            vm.flip(0, 1, picture.width, picture.height);
            viewer.update();
        }
        assert!(recorder.wait().success());
        is_over.store(true, SeqCst);
        [watch.join().unwrap()]
    })
}

pub fn measure_memory(report: &mut Report) {
    let scene = frames::scene();
    let picture = repeated(&scene[0], (8192, 8192), 0, 0);
    let [[peak]] = in_turn(3, [()], |()| peak_memory(&picture, &scene[1..]));
    let what = "Peak memory at 8192x8192, with a viewer, a screenshot and a recording, MiB";
    report.figure(what, &peak, Some(Target::AtMost(0.8 * 1024.0)));
}
