//! Typing beside a playing video, over a link of 10 Mbit/s with a round trip of 80 ms, which may lose packets.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::frames::{self, LETTER};
use crate::lossy::{FAR_ADDRESS, Lossy, in_own_network};
use crate::meter::{beat, milliseconds};
use crate::report::{Report, Samples, Target, in_turn};
use crate::screens::{OPTIONS, Screen};
use crate::support::{Backend, Browser, Gateway, Link, Picture};
use crate::tight::TightViewer;

const MEGABITS: u32 = 10;
const ROUND_TRIP: Duration = Duration::from_millis(80);
const KEYS: u32 = 30;
/// Few keys meet a lost packet, so it takes more to tell a percentile.
const KEYS_WITH_LOSS: u32 = 100;
/// The time that each server has to adapt to the link.
const RUN_UP: Duration = Duration::from_secs(6);
/// Each key has the guest draw a letter here, in the next colour.
const CARET: (u32, u32) = (100, 950);
const VIDEO: [u32; 4] = [320, 180, 1280, 720];

fn link_to(server: &str) -> Link {
    Link::to(server, MEGABITS, ROUND_TRIP)
}

/// From key to key. It shares no factor with the video's rate.
fn pause(key: u32) -> Duration {
    Duration::from_millis((101 + key * 7).into())
}

/// Plays the video at 30 frames a second and echoes keys, for as long as `user` takes.
fn with_guest<T>(screen: &mut Screen, video: &[Picture], user: impl FnOnce() -> T) -> T {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut keys, mut frames) = (0, video.iter().chain(video.iter().rev()).cycle());
            for tick in beat(990, u32::MAX).take_while(|_| !is_over.load(SeqCst)) {
                if screen.take_key_press() {
                    keys += 1;
                    screen.draw(
                        CARET.0,
                        CARET.1,
                        &Picture::draw(LETTER.0, LETTER.1, |x, y| keys + ((x * y % 3) << 16)),
                    );
                }
                if tick % 33 == 0 {
                    screen.draw(VIDEO[0], VIDEO[1], frames.next().unwrap());
                }
            }
        });
        let outcome = user();
        is_over.store(true, SeqCst);
        outcome
    })
}

/// The median and the 95th percentile from key to pixel in milliseconds, the video's frames a second,
/// and its PSNR.
fn at_the_socket(mut screen: Screen, video: &[Picture]) -> [f64; 4] {
    let mut viewer = TightViewer::continuous(&link_to(&screen.address()).address);
    let (mut delays, mut frames, mut last) = (Samples::default(), 0, Picture::default());
    let (time, seen) = with_guest(&mut screen, video, || {
        let start = Instant::now();
        while start.elapsed() < RUN_UP {
            viewer.update();
        }
        let mut update = |viewer: &mut TightViewer| {
            viewer.update();
            let middle = viewer.rfb.picture.crop([VIDEO[0], 540, VIDEO[2], 1]);
            frames += u32::from(std::mem::replace(&mut last, middle) != last);
        };
        let mut keyboard = viewer.rfb.socket.try_clone().unwrap();
        let time = milliseconds(|| {
            for key in 1..=KEYS {
                std::thread::scope(|scope| {
                    let pressed = scope.spawn(|| {
                        std::thread::sleep(pause(key));
                        let strokes = [1, 0].map(|down| [4, down, 0, 0, 0, 0, 0, b'a']);
                        std::io::Write::write_all(&mut keyboard, strokes.as_flattened()).unwrap();
                        Instant::now()
                    });
                    while viewer.rfb.picture.at(CARET.0, CARET.1) != key {
                        update(&mut viewer);
                    }
                    delays.0.push(pressed.join().unwrap().elapsed().as_secs_f64() * 1000.0);
                });
            }
        });
        (time, viewer.rfb.picture.crop(VIDEO))
    });
    let psnr = video.iter().map(|frame| seen.psnr(frame)).fold(0.0, f64::max);
    [delays.median(), delays.percentile(95), f64::from(frames) / time * 1000.0, psnr]
}

/// Has the page note in `seen` when it draws each key's letter first, and when it draws a frame of the video.
const WATCH_THE_CANVAS: &str = "([left, top]) => {
  window.seen = { delays: [], frames: [] };
  const presses = [];
  addEventListener('keydown', (event) => presses.push(event.timeStamp), true);
  const noteLetter = (key) => key === seen.delays.length + 1 && seen.delays.push(performance.now() - presses[key - 1]);
  const probe = new OffscreenCanvas(1, 1).getContext('2d', { willReadFrequently: true });
  const { putImageData, drawImage } = CanvasRenderingContext2D.prototype;
  Object.assign(CanvasRenderingContext2D.prototype, {
    putImageData(image, x, y) {
      putImageData.call(this, image, x, y);
      if (x === left && y === top) noteLetter(image.data[2]);
    },
    drawImage(image, x, y, ...rest) {
      drawImage.call(this, image, x, y, ...rest);
      if (x === left && y === top) {
        probe.drawImage(image, 0, 0);
        noteLetter(probe.getImageData(0, 0, 1, 1).data[2]);
      }
      const [width, height] = [image.displayWidth ?? image.width, image.displayHeight ?? image.height];
      if (x <= 960 && 960 < x + width && y <= 540 && 540 < y + height) seen.frames.push(performance.now());
    },
  });
}";

/// The median and the 95th percentile from the page's `keydown` until the letter is on its canvas, the video's frames a
/// second, and the 99th percentile of the time between two of those.
fn in_the_page(url: &str, mut screen: Screen, video: &[Picture], keys: u32) -> [f64; 4] {
    let mut browser = Browser::open(url);
    browser.evaluate(&format!("({WATCH_THE_CANVAS})([{}, {}])", CARET.0, CARET.1));
    with_guest(&mut screen, video, || {
        std::thread::sleep(RUN_UP);
        browser.evaluate("seen.frames = []");
        let time = milliseconds(|| {
            for key in 1..=keys {
                std::thread::sleep(pause(key % KEYS));
                browser.press("a");
                browser.run(&format!("await page.waitForFunction(() => seen.delays.length >= {key}, null, {{ polling: 50 }})"));
            }
        });
        let seen = browser.evaluate("seen");
        let [delays, frames] = ["delays", "frames"]
            .map(|name| Samples(serde_json::from_value(seen[name].clone()).unwrap()));
        let gaps = Samples(frames.0.windows(2).map(|pair| pair[1] - pair[0]).collect());
        let rate = frames.0.len() as f64 / time * 1000.0;
        [delays.median(), delays.percentile(95), rate, gaps.percentile(99)]
    })
}

fn in_the_page_without_loss(video: &[Picture]) -> [f64; 4] {
    let backend = Backend::start(&format!("{OPTIONS} --web 127.0.0.1:0"));
    let address = backend.web_address();
    let url = backend.url().replace(&address, &link_to(&address).address);
    in_the_page(&url, Screen::of(backend), video, KEYS)
}

fn in_the_page_with_loss(video: &[Picture], has_gateway: bool, seed: u8) -> [f64; 4] {
    const LINK: Lossy = Lossy { megabits: MEGABITS, round_trip: ROUND_TRIP, loses_one_in: 100 };
    in_own_network(|| {
        let gateway = has_gateway.then(|| Gateway::start(""));
        let (backend, url, address);
        if let Some(gateway) = &gateway {
            backend = gateway.backend("vm", OPTIONS);
            url = gateway.url() + &gateway.link("vm --control");
            address = gateway.web_address();
        } else {
            backend = Backend::start(&format!("{OPTIONS} --web 127.0.0.1:0"));
            url = backend.url();
            address = backend.web_address();
        }
        let (_, port) = address.rsplit_once(':').unwrap();
        LINK.lay(port.parse().unwrap(), seed);
        let url = url.replace(&address, &format!("{FAR_ADDRESS}:{port}"));
        in_the_page(&url, Screen::of(backend), video, KEYS_WITH_LOSS)
    })
}

fn video() -> Vec<Picture> {
    frames::scene().iter().step_by(2).map(|frame| frame.crop(VIDEO)).collect()
}

pub fn measure_with_loss(report: &mut Report) {
    let video = video();
    let mut seed = 0;
    let results = in_turn(3, [false, true], |has_gateway| {
        seed += 1;
        in_the_page_with_loss(&video, has_gateway, seed)
    });
    for (name, [median, most, rate, gap]) in
        ["1% loss", "1% loss, through a gateway"].iter().zip(&results)
    {
        report.figure(&format!("{name}: key to pixel, ms"), median, Some(Target::AtMost(120.0)));
        report.figure(
            &format!("{name}: the same, 95th percentile"),
            most,
            Some(Target::AtMost(200.0)),
        );
        report.figure(
            &format!("{name}: frames of video a second"),
            rate,
            Some(Target::AtLeast(25.0)),
        );
        report.figure(&format!("{name}: time between two frames, 99th percentile, ms"), gap, None);
    }
}

pub fn measure(report: &mut Report) {
    const PEER: &str = "TigerVNC";
    let video = video();
    let [ours, theirs] =
        in_turn(3, [true, false], |is_ours| at_the_socket(Screen::start(is_ours), &video));
    report.compare(
        "Slow link: key to pixel, ms",
        &ours[0],
        (PEER, &theirs[0]),
        Target::AtMost(0.5),
    );
    report.compare(
        "Slow link: the same, 95th percentile",
        &ours[1],
        (PEER, &theirs[1]),
        Target::AtMost(0.5),
    );
    report.compare(
        "Slow link: frames of video a second",
        &ours[2],
        (PEER, &theirs[2]),
        Target::AtLeast(1.0),
    );
    report.figure("Slow link: PSNR of the video, dB", &ours[3], None);
    report.figure("Slow link: PSNR of TigerVNC, dB", &theirs[3], None);
    let [[median, most, frames, _]] = in_turn(3, [()], |()| in_the_page_without_loss(&video));
    report.figure("Slow link, in the page: key to pixel, ms", &median, Some(Target::AtMost(150.0)));
    report.figure("Slow link, in the page: the same, 95th percentile", &most, None);
    report.figure("Slow link, in the page: frames of video a second", &frames, None);
}
