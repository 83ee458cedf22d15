//! The VNC server against TigerVNC's: latency, and the cost of Tight.

use crate::desktop::{self, Step};
use crate::frames::{self, COUNT, LETTER};
use crate::meter::{beat, cpu_milliseconds, milliseconds};
use crate::report::{Report, Samples, Target, in_turn};
use crate::screens::Screen;
use crate::support::Picture;
use crate::tight::{RAW, TIGHT, TightViewer};

const PEER: &str = "TigerVNC";

/// The first picture of a screen, and the changes to it.
pub type Scenario = (Picture, Vec<Step>);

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
pub fn play(mut screen: Screen, (first, steps): &Scenario) -> [f64; 3] {
    screen.draw(0, 0, first);
    let mut viewer = TightViewer::connect(&screen.address(), &TIGHT);
    viewer.settle();
    let (mut truth, mut samples) = (first.clone(), Vec::new());
    let (cpu, bytes) = (cpu_milliseconds(screen.process()), viewer.bytes);
    for (index, &(x, y, ref picture)) in beat(30, u32::MAX).zip(steps) {
        let area = [x, y, picture.width, picture.height];
        let before = truth.crop(area);
        truth.paste(x, y, picture);
        screen.draw(x, y, picture);
        // A server may repaint in between, so a step has arrived once it is the likelier picture.
        while distance(&viewer.rfb.picture, area, &before)
            < distance(&viewer.rfb.picture, area, picture)
        {
            viewer.update();
        }
        if index % 10 == 9 {
            samples.push((viewer.rfb.picture.clone(), truth.clone()));
        }
    }
    let costs = [cpu_milliseconds(screen.process()) - cpu, (viewer.bytes - bytes) as f64 / 1024.0];
    let [cpu, bytes] = costs.map(|total| total / steps.len() as f64);
    [
        cpu,
        bytes,
        Samples(samples.iter().map(|(seen, truth)| seen.psnr(truth).min(99.0)).collect()).median(),
    ]
}

/// How far `area` of `screen` is from `picture`, judged by the green of every seventh pixel, or of all in a small one.
fn distance(screen: &Picture, [x, y, width, _]: [u32; 4], picture: &Picture) -> u32 {
    let pixels =
        (0..).zip(&picture.pixels).step_by(if picture.pixels.len() > 50_000 { 7 } else { 1 });
    pixels
        .map(|(at, pixel)| {
            (screen.at(x + at % width, y + at / width) >> 8 & 255).abs_diff(pixel >> 8 & 255)
        })
        .sum()
}

/// `most` is the target for our share of TigerVNC's CPU.
fn compare(report: &mut Report, name: &str, scenario: &Scenario, most: f64) {
    let [ours, theirs] =
        in_turn(3, [true, false], |is_ours| play(Screen::start(is_ours), scenario));
    for (index, (what, most)) in
        [("CPU a frame, ms", most), ("KiB a frame", 1.0)].into_iter().enumerate()
    {
        let work = format!("Tight, {name}: {what}");
        report.compare(&work, &ours[index], (PEER, &theirs[index]), Target::AtMost(most));
    }
    report.figure(&format!("Tight, {name}: PSNR, dB"), &ours[2], None);
    report.figure(&format!("Tight, {name}: PSNR of TigerVNC, dB"), &theirs[2], None);
}

pub fn typing() -> Scenario {
    let page = frames::page();
    let letters = (1..COUNT).map(|index| {
        let (x, y) = ((6 + index % 60) * LETTER.0, (10 + index / 60) * LETTER.1);
        (x, y, page.crop([x, y, LETTER.0, LETTER.1]))
    });
    (Picture::solid(1920, 1080, 0xffffff), letters.collect())
}

pub fn scrolling() -> Scenario {
    let page = frames::page();
    whole_frames((0..COUNT).map(|line| page.crop([0, line * LETTER.1, 1920, 1080])))
}

pub fn scene() -> Scenario {
    whole_frames(frames::scene().into_iter())
}

fn whole_frames(mut frames: impl Iterator<Item = Picture>) -> Scenario {
    let first = frames.next().unwrap();
    (first, frames.map(|frame| (0, 0, frame)).collect())
}

pub fn measure_typing(report: &mut Report) {
    compare(report, "typing", &typing(), 0.7);
}

pub fn measure_scrolling(report: &mut Report) {
    compare(report, "scrolling", &scrolling(), 1.0);
}

pub fn measure_scene(report: &mut Report) {
    compare(report, "3D", &scene(), 0.65);
}

pub fn measure_desktop(report: &mut Report) {
    compare(report, "XFCE", &desktop::session(), 1.0);
}
