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
use crate::large::repeated;
use crate::lossy::in_own_network;
use crate::meter::{beat, cpu_milliseconds_of};
use crate::report::{Report, Samples, Target, in_turn};
use crate::screens::{OPTIONS, Screen};
use crate::support::{Backend, Browser, Picture, Process, artifact, wait_until};

const WHOLE: [u32; 4] = [0, 0, 1920, 1080];
const WINDOW: [u32; 4] = [640, 300, 640, 480];
/// One less than the page's refresh rate, so that a run meets every phase between the two.
const RATE: u32 = 59;
const RUN_UP: Duration = Duration::from_secs(3);
const RUN: Duration = Duration::from_secs(6);
/// Each frame has its number amid its motion, as so many black or white squares with this side.
const STAMP_BITS: u32 = 12;
const STAMP_SIDE: u32 = 16;
/// Where that stamp lies on the screen.
const STAMP: [u32; 4] = [864, 528, STAMP_BITS * STAMP_SIDE, STAMP_SIDE];
const ADDRESS: &str = "127.0.0.1:8080";
/// Selkies with nothing but its picture, at a fixed size and rate.
const SELKIES: &str = "--addr 127.0.0.1 --port 8080 --enable-basic-auth false --audio-enabled false --microphone-enabled false \
    --gamepad-enabled false --webcam-enabled false --printing-enabled false --enable-clipboard false --enable-resize false \
    --manual-width 1920 --manual-height 1080 --use-cpu true --framerate 60-60 --encoder h264enc --rate-control-mode crf";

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
/// Keeps a few of the page's pictures in `copies`. Making files of them at once would hold the page up.
const COPY_THE_SCREEN: &str = "(async () => {
  window.copies = [];
  while (copies.length < 7) {
    const copy = Object.assign(document.createElement('canvas'), { width: 1920, height: 1080 });
    copy.getContext('2d').drawImage(findScreen(), 0, 0);
    copy.getContext('2d').getImageData(0, 0, 1, 1);
    copies.push(copy);
    await new Promise((resolve) => setTimeout(resolve, 270));
  }
  return copies.length;
})()";

#[derive(Clone, Copy)]
enum Server {
    Ours,
    /// With its constant rate factor.
    Selkies(u8),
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
        let Self::Selkies(factor) = self else {
            let backend = Backend::start(&format!("{OPTIONS} --web {ADDRESS}"));
            backend.wait_for_status("/video_encoder/name", "x264");
            return Running { url: backend.url(), screen: Screen::of(backend), selkies: None };
        };
        let (screen, display) = Screen::xvfb();
        let home = tempfile::tempdir().unwrap();
        let log = File::create(artifact("-selkies.log")).unwrap();
        let mut command = Command::new(crate::harness::peers::path("selkies/bin/selkies"));
        command.args(format!("{SELKIES} --video-crf {factor}-{factor}").split_whitespace());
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

/// The picture in grey. Chromium's conversion of BT.709, which Selkies uses, is off in strong blues at any quality.
fn luma_of(picture: &Picture) -> Picture {
    Picture::draw(picture.width, picture.height, |x, y| {
        let [_, red, green, blue] = picture.at(x, y).to_be_bytes().map(u32::from);
        (2126 * red + 7152 * green + 722 * blue + 5000) / 10000 * 0x01_0101
    })
}

/// `area` of one of the page's `copies`.
fn copy_of(browser: &mut Browser, index: u64, area: [u32; 4]) -> Picture {
    let file = artifact("-screen.png");
    browser.run(&format!(
        "(await import('node:fs')).writeFileSync({file:?}, await page.evaluate(() => copies[{index}].toDataURL().split(',')[1]), 'base64')"
    ));
    Picture::from_png(&std::fs::read(file).unwrap()).crop(area)
}

/// Plays `scene` in `area`. Returns the server's share of a core in percent, the frames a second that the page
/// shows, the median time from drawing one until it is shown, and the PSNR of their luma.
fn play(server: Server, desktop: &Picture, scene: &mut [Picture], area: [u32; 4]) -> [f64; 4] {
    let Running { mut screen, url, selkies } = server.start();
    screen.draw(0, 0, desktop);
    let mut browser = Browser::start();
    browser.go_to(&url);
    browser.evaluate(&format!("({WATCH_THE_STAMP})({STAMP:?})"));
    let (left, top) = (STAMP[0] - area[0], STAMP[1] - area[1]);
    let pids = [Some(screen.process()), selkies.as_ref().map(|(selkies, _)| selkies)];
    let pids: Vec<_> = pids.into_iter().flatten().map(|process| process.0.id()).collect();
    let cpu = || pids.iter().map(|&pid| cpu_milliseconds_of(pid)).sum::<f64>();

    let is_over = AtomicBool::new(false);
    let (drawn_at, seen, cpu, copies) = scope(|scope| {
        let guest = scope.spawn(|| {
            let numbers = beat(RATE, 1 << STAMP_BITS).take_while(|_| !is_over.load(SeqCst));
            Vec::from_iter(numbers.map(|number| {
                let picture = &mut scene[picture_of(number, scene.len())];
                picture.paste(left, top, &stamp(number));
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
        let copies = browser.evaluate(COPY_THE_SCREEN).as_u64().unwrap();
        is_over.store(true, SeqCst);
        (guest.join().unwrap(), seen, cpu, copies)
    });

    let delays = Samples(seen[1..].iter().map(|&(number, time)| time - drawn_at[number]).collect());
    let psnr = |copy: &Picture| {
        let number = read_stamp(&copy.crop([left, top, STAMP[2], STAMP[3]]));
        let mut drawn = scene[picture_of(number, scene.len())].clone();
        drawn.paste(left, top, &stamp(number));
        luma_of(copy).psnr(&luma_of(&drawn))
    };
    let seconds = (seen[seen.len() - 1].1 - seen[0].1) / 1000.0;
    let share = cpu / RUN.as_millis() as f64 * 100.0;
    let psnr =
        Samples((0..copies).map(|index| psnr(&copy_of(&mut browser, index, area))).collect())
            .median();
    [share, delays.0.len() as f64 / seconds, delays.median(), psnr]
}

/// Selkies gets the coarsest rate factor that reaches our PSNR.
fn compare(
    report: &mut Report,
    name: &str,
    (mut scene, area): (Vec<Picture>, [u32; 4]),
    target: f64,
) {
    const PEER: &str = "Selkies";
    let desktop = frames::page().crop(WHOLE);
    let mut play = |server| in_own_network(|| play(server, &desktop, &mut scene, area));
    let [.., our_psnr] = play(Server::Ours);
    let factors = Vec::from_iter(20..27);
    let good_enough =
        factors.partition_point(|&factor| play(Server::Selkies(factor))[3] >= our_psnr);
    let selkies = Server::Selkies(factors[good_enough.saturating_sub(1)]);
    let [ours, theirs] = in_turn(3, [Server::Ours, selkies], play);
    let rows = [
        ("CPU, % of a core", Target::AtMost(target)),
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
    let scene = frames::scene();
    let window = scene.iter().map(|frame| frame.crop(WINDOW)).collect();
    let pan =
        |(index, frame): (u32, _)| repeated(frame, (WHOLE[2], WHOLE[3]), 6 * index, 2 * index);
    let panned = (0..).zip(&scene).map(pan).collect();
    compare(report, "In the page, a 3D scene", (scene, WHOLE), 0.5);
    compare(report, "The same, panned", (panned, WHOLE), 0.5);
    compare(report, "The same, in a window", (window, WINDOW), 0.25);
}
