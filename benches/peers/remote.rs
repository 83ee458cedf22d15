//! The VNC server against TigerVNC's: latency, and the cost of Tight.

use crate::frames::{self, COUNT, LETTER};
use crate::meter::{beat, cpu_milliseconds, milliseconds};
use crate::report::{Report, Samples, Target, in_turn};
use crate::screens::Screen;
use crate::support::Picture;
use crate::tight::{RAW, TIGHT, TightViewer};

const PEER: &str = "TigerVNC";

/// From a small change to a viewer, in milliseconds.
pub fn latency(mut screen: Screen) -> [f64; 1] {
    let mut viewer = TightViewer::connect(&screen.address(), &RAW);
    viewer.update();
    // The beat shares no factor with either server's 60 Hz.
    let delays = beat(23, 60).map(|count| {
        let patch = Picture::solid(64, 64, count + 1);
        milliseconds(|| {
            screen.draw(200, 200, &patch);
            while viewer.rfb.picture.crop([200, 200, 64, 64]) != patch {
                viewer.update();
            }
        })
    });
    [Samples(delays.collect()).median()]
}

pub fn measure_latency(report: &mut Report) {
    let [[ours], [theirs]] = in_turn(5, [true, false], |is_ours| latency(Screen::start(is_ours)));
    report.compare("Small flush to a viewer, ms", &ours, (PEER, &theirs), Target::AtMost(0.25));
}

/// Shows each step and waits for its update. Returns milliseconds of CPU and KiB for each, and the
/// median PSNR, in which an exact picture counts as 99 dB.
fn play(is_ours: bool, first: &Picture, step: &dyn Fn(u32) -> (u32, u32, Picture)) -> [f64; 3] {
    let mut screen = Screen::start(is_ours);
    screen.draw(0, 0, first);
    let mut viewer = TightViewer::connect(&screen.address(), &TIGHT);
    viewer.settle();
    let (mut truth, mut samples) = (first.clone(), Vec::new());
    let (cpu, bytes) = (cpu_milliseconds(screen.process()), viewer.bytes);
    for index in beat(30, COUNT - 1) {
        let (x, y, picture) = step(index + 1);
        let area = [x, y, picture.width, picture.height];
        let before = truth.crop(area);
        truth.paste(x, y, &picture);
        screen.draw(x, y, &picture);
        // A server may repaint in between, so a step has arrived once it is the likelier picture.
        while distance(&viewer.rfb.picture, area, &before)
            < distance(&viewer.rfb.picture, area, &picture)
        {
            viewer.update();
        }
        if index % 10 == 9 {
            samples.push((viewer.rfb.picture.clone(), truth.clone()));
        }
    }
    let costs = [cpu_milliseconds(screen.process()) - cpu, (viewer.bytes - bytes) as f64 / 1024.0];
    let [cpu, bytes] = costs.map(|total| total / f64::from(COUNT - 1));
    [
        cpu,
        bytes,
        Samples(samples.iter().map(|(seen, truth)| seen.psnr(truth).min(99.0)).collect()).median(),
    ]
}

/// How far `area` of `screen` is from `picture`, judged by the green of every seventh pixel.
fn distance(screen: &Picture, [x, y, width, _]: [u32; 4], picture: &Picture) -> u32 {
    let pixels = (0..).zip(&picture.pixels).step_by(7);
    pixels
        .map(|(at, pixel)| {
            (screen.at(x + at % width, y + at / width) >> 8 & 255).abs_diff(pixel >> 8 & 255)
        })
        .sum()
}

pub fn measure_tight(report: &mut Report) {
    let (page, scene) = (frames::page(), frames::scene());
    let typing = |index| {
        let (x, y) = ((6 + index % 60) * LETTER.0, (10 + index / 60) * LETTER.1);
        (x, y, page.crop([x, y, LETTER.0, LETTER.1]))
    };
    let scrolling = |index| (0, 0, page.crop([0, index * LETTER.1, 1920, 1080]));
    let moving = |index| (0, 0, scene[index as usize].clone());
    let works: [(_, _, &dyn Fn(u32) -> _); 3] = [
        ("typing", Picture::solid(1920, 1080, 0xffffff), &typing),
        ("scrolling", scrolling(0).2, &scrolling),
        ("3D", moving(0).2, &moving),
    ];
    for (name, first, step) in works {
        let [ours, theirs] = in_turn(3, [true, false], |is_ours| play(is_ours, &first, step));
        report.compare(
            &format!("Tight, {name}: CPU a frame, ms"),
            &ours[0],
            (PEER, &theirs[0]),
            Target::AtMost(1.0),
        );
        report.compare(
            &format!("Tight, {name}: KiB a frame"),
            &ours[1],
            (PEER, &theirs[1]),
            Target::AtMost(1.0),
        );
        report.figure(&format!("Tight, {name}: PSNR, dB"), &ours[2], None);
        report.figure(&format!("Tight, {name}: PSNR of TigerVNC, dB"), &theirs[2], None);
    }
}
