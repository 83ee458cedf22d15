//! A 3D scene at 60 frames a second on a 1080p screen, in Chromium: from us and from Selkies, both with x264.

use std::fs::File;
use std::net::TcpStream;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{scope, sleep};
use std::time::{Duration, UNIX_EPOCH};

use tempfile::TempDir;

use crate::frames;
use crate::lossy::in_own_network;
use crate::meter::{beat, cpu_milliseconds_of};
use crate::report::{Report, Samples, Target, in_turn};
use crate::screens::{OPTIONS, Screen};
use crate::support::{Backend, Browser, Picture, Process, artifact, wait_until};

const WHOLE: [u32; 4] = [0, 0, 1920, 1080];
const WINDOW: [u32; 4] = [640, 300, 640, 480];
const RUN_UP: Duration = Duration::from_secs(4);
const RUN: Duration = Duration::from_secs(8);
/// Each frame has its number in its top-left corner, as so many black or white squares with this side.
const STAMP_BITS: u32 = 12;
const STAMP_SIDE: u32 = 16;
const ADDRESS: &str = "127.0.0.1:8080";
/// Selkies with nothing but its picture, at a fixed size and rate.
const SELKIES: &str = "--addr 127.0.0.1 --port 8080 --enable-basic-auth false --audio-enabled false --microphone-enabled false \
    --gamepad-enabled false --webcam-enabled false --printing-enabled false --enable-clipboard false --enable-resize false \
    --manual-width 1920 --manual-height 1080 --use-cpu true --framerate 60-60 --rate-control-mode crf";
/// Its default, which encodes every frame whole, and its mode that encodes only the stripes that have changed.
const FULL_FRAMES: &str = "--encoder h264enc";
const STRIPES: &str = "--encoder h264enc-striped --video-streaming-mode false";

/// Reads the stamp at each of the page's refreshes, and notes in `seen` when each number has first been on show.
const WATCH_THE_STAMP: &str = "([x, y, width, height]) => {
  window.seen = new Map();
  const isScreen = (it) => (it.videoWidth || it.width) === 1920 && it.checkVisibility();
  window.findScreen = () => [...document.querySelectorAll('video, canvas')].find(isScreen);
  const look = async () => {
    requestAnimationFrame(look);
    const time = performance.timeOrigin + performance.now();
    if (!findScreen()) return;
    const frame = new VideoFrame(findScreen(), { timestamp: 0 });
    const options = { rect: { x, y: y + height / 2, width, height: 2 } };
    const bytes = new Uint8Array(frame.allocationSize(options));
    await frame.copyTo(bytes, options);
    // The first plane has either the brightness, or four bytes for each pixel.
    const step = frame.format.endsWith('A') || frame.format.endsWith('X') ? 4 : 1;
    frame.close();
    let number = 0;
    for (let bit = 0; bit * height < width; bit++) number |= (bytes[(bit + 0.5) * height * step] > 128) << bit;
    if (!seen.has(number)) seen.set(number, time);
  };
  look();
}";
const COPY_THE_SCREEN: &str = "(() => {
  const copy = Object.assign(document.createElement('canvas'), { width: 1920, height: 1080 });
  copy.getContext('2d').drawImage(findScreen(), 0, 0);
  return copy.toDataURL().split(',')[1];
})()";

#[derive(Clone, Copy)]
enum Server {
    Ours,
    /// With its options for a mode, and its constant rate factor.
    Selkies(&'static str, u8),
}

/// A server that is running.
struct Running {
    screen: Screen,
    url: String,
    /// Selkies itself, beside the X server of `screen`.
    selkies: Option<(Process, TempDir)>,
}

impl Server {
    fn start(self) -> Running {
        let Self::Selkies(mode, factor) = self else {
            let backend = Backend::start(&format!("{OPTIONS} --web {ADDRESS}"));
            backend.wait_for_status("/video_encoder/name", "x264");
            return Running { url: backend.url(), screen: Screen::of(backend), selkies: None };
        };
        let (screen, display) = Screen::xvfb();
        let home = tempfile::tempdir().unwrap();
        let log = File::create(artifact("-selkies.log")).unwrap();
        let mut command = Command::new(crate::harness::peers::path("selkies/bin/selkies"));
        command.args(format!("{SELKIES} {mode} --video-crf {factor}-{factor}").split_whitespace());
        command
            .env("DISPLAY", display)
            .env("HOME", home.path())
            .env("XDG_RUNTIME_DIR", home.path());
        let selkies = Process::start(command.stdout(log.try_clone().unwrap()).stderr(log));
        wait_until("Selkies listens", || TcpStream::connect(ADDRESS).is_ok());
        Running { screen, url: format!("http://{ADDRESS}/"), selkies: Some((selkies, home)) }
    }
}

fn stamp(number: u32) -> Picture {
    let is_set = |x: u32| (number >> (x / STAMP_SIDE)) & 1 == 1;
    Picture::draw(STAMP_BITS * STAMP_SIDE, STAMP_SIDE, |x, _| if is_set(x) { 0xffffff } else { 0 })
}

fn read_stamp(picture: &Picture) -> u32 {
    let is_set =
        |bit: &u32| picture.at(bit * STAMP_SIDE + STAMP_SIDE / 2, STAMP_SIDE / 2) & 0x80 != 0;
    (0..STAMP_BITS).filter(is_set).map(|bit| 1 << bit).sum()
}

/// The index of the scene's picture for a frame. The scene plays forth and back, so that it never jumps.
fn picture_of(number: u32, pictures: usize) -> usize {
    let step = number as usize % (2 * pictures);
    step.min(2 * pictures - 1 - step)
}

/// The milliseconds since 1970, as a page counts them too.
fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs_f64() * 1000.0
}

/// What the page shows of `area` now.
fn copy_of(browser: &mut Browser, area: [u32; 4]) -> Picture {
    let file = artifact("-screen.png");
    browser.run(&format!(
        "(await import('node:fs')).writeFileSync({file:?}, await page.evaluate({COPY_THE_SCREEN:?}), 'base64')"
    ));
    Picture::from_png(&std::fs::read(file).unwrap()).crop(area)
}

/// Plays `scene` in `area`. Returns the server's share of a core in percent, the frames a second that the page
/// shows, the median time from drawing one until it is shown, and their PSNR.
fn play(server: Server, desktop: &Picture, scene: &mut [Picture], area: [u32; 4]) -> [f64; 4] {
    let Running { mut screen, url, selkies } = server.start();
    screen.draw(0, 0, desktop);
    let mut browser = Browser::start();
    browser.go_to(&url);
    let stamp_area = [area[0], area[1], STAMP_BITS * STAMP_SIDE, STAMP_SIDE];
    browser.evaluate(&format!("({WATCH_THE_STAMP})({stamp_area:?})"));
    let pids = [Some(screen.process()), selkies.as_ref().map(|(selkies, _)| selkies)];
    let pids: Vec<_> = pids.into_iter().flatten().map(|process| process.0.id()).collect();
    let cpu = || pids.iter().map(|&pid| cpu_milliseconds_of(pid)).sum::<f64>();

    let is_over = AtomicBool::new(false);
    let (drawn_at, seen, cpu, copies) = scope(|scope| {
        let guest = scope.spawn(|| {
            let numbers = beat(60, 1 << STAMP_BITS).take_while(|_| !is_over.load(SeqCst));
            Vec::from_iter(numbers.map(|number| {
                let picture = &mut scene[picture_of(number, scene.len())];
                picture.paste(0, 0, &stamp(number));
                let time = now();
                screen.draw(area[0], area[1], picture);
                time
            }))
        });
        sleep(RUN_UP);
        browser.evaluate("seen.clear()");
        let before = cpu();
        sleep(RUN);
        let cpu = cpu() - before;
        let seen: Vec<(usize, f64)> =
            serde_json::from_value(browser.evaluate("[...seen]")).unwrap();
        let copies = [(); 5].map(|()| copy_of(&mut browser, area));
        is_over.store(true, SeqCst);
        (guest.join().unwrap(), seen, cpu, copies)
    });

    let delays = Samples(seen[1..].iter().map(|&(number, time)| time - drawn_at[number]).collect());
    let below_stamp = [0, STAMP_SIDE, area[2], area[3] - STAMP_SIDE];
    let psnr = |copy: &Picture| {
        let drawn = &scene[picture_of(read_stamp(copy), scene.len())];
        copy.crop(below_stamp).psnr(&drawn.crop(below_stamp))
    };
    let seconds = (seen[seen.len() - 1].1 - seen[0].1) / 1000.0;
    let share = cpu / RUN.as_millis() as f64 * 100.0;
    let psnr = Samples(copies.iter().map(psnr).collect()).median();
    [share, delays.0.len() as f64 / seconds, delays.median(), psnr]
}

/// `modes` are those of Selkies, of which the one with the least CPU for a frame counts.
fn compare(report: &mut Report, name: &str, area: [u32; 4], modes: &[&'static str], target: f64) {
    const PEER: &str = "Selkies";
    let desktop = frames::page().crop(WHOLE);
    let mut scene: Vec<_> = frames::scene().iter().map(|frame| frame.crop(area)).collect();
    let mut play = |server| {
        let [share, rate, delay, psnr] =
            in_own_network(|| play(server, &desktop, &mut scene, area));
        [share * 10.0 / rate, rate, delay, psnr]
    };
    let [.., our_psnr] = play(Server::Ours);
    let factors = Vec::from_iter(14..30);
    let mut at_our_psnr = |mode| {
        let mut best = None;
        let _ = factors.partition_point(|&factor| {
            let figures @ [cpu, .., psnr] = play(Server::Selkies(mode, factor));
            eprintln!("    {mode} at {factor}: {figures:.1?}");
            if psnr >= our_psnr || best.is_none() {
                best = Some((Server::Selkies(mode, factor), cpu));
            }
            psnr >= our_psnr
        });
        best.unwrap()
    };
    let tuned = modes.iter().map(|&mode| at_our_psnr(mode));
    let (selkies, _) = tuned.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
    let [ours, theirs] = in_turn(3, [Server::Ours, selkies], play);
    let rows = [
        ("CPU a frame, ms", Target::AtMost(target)),
        ("frames a second", Target::AtLeast(1.0)),
        ("from a frame to the page, ms", Target::AtMost(1.0)),
    ];
    for (index, (figure, target)) in rows.into_iter().enumerate() {
        report.compare(&format!("{name}: {figure}"), &ours[index], (PEER, &theirs[index]), target);
    }
    report.figure(&format!("{name}: PSNR, dB"), &ours[3], None);
    report.figure(&format!("{name}: PSNR of Selkies, dB"), &theirs[3], None);
}

pub fn measure(report: &mut Report) {
    compare(report, "In the page, 1080p", WHOLE, &[FULL_FRAMES], 0.5);
    compare(report, "In the page, one window", WINDOW, &[FULL_FRAMES, STRIPES], 0.25);
}
