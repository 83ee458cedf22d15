//! What real viewers see over a link that cannot carry all.

use std::time::Duration;

use super::serve;
use crate::support::{Backend, Browser, Link, Picture, ensure, eventually};
use crate::vmm::Vm;

const SIZE: (u32, u32) = (640, 480);

/// Like a photograph, it is several times smaller as JPEG than without loss.
fn grainy(frame: u32) -> Picture {
    let (waves, noise) =
        (Picture::waves(SIZE.0, SIZE.1, frame), Picture::noise(SIZE.0, SIZE.1, frame * SIZE.1));
    Picture::draw(SIZE.0, SIZE.1, |x, y| waves.at(x, y) ^ (noise.at(x, y) & 0x1f1f1f))
}

fn open_page(backend: &Backend, megabits: u32, script: &str) -> (Browser, Link) {
    let link = Link::to(&backend.web_address(), megabits, Duration::from_millis(40));
    let mut browser = Browser::start();
    browser.run(&format!("await page.addInitScript('{script}')"));
    (browser.visit(&backend.url().replace(&backend.web_address(), &link.address)), link)
}

/// Plays a video until the viewer's reduction of quality passes `is_wanted`.
fn play_until(backend: &Backend, vm: &mut Vm, is_wanted: impl Fn(u64) -> bool) {
    let frames: Vec<_> = (0..8).map(grainy).collect();
    eventually(|| {
        for frame in &frames {
            vm.update(1, 0, 0, frame);
            std::thread::sleep(Duration::from_millis(30));
        }
        let reduction = backend.figure("/viewers/0/quality_reduction");
        ensure(is_wanted(reduction), || format!("the quality is {reduction} levels lower"))
    });
}

#[test]
#[cfg_attr(not(all(feature = "h264", feature = "jpeg")), ignore = "built without H.264 or JPEG")]
fn the_quality_follows_the_link_and_a_still_screen_is_exact() {
    for (script, counter) in [("", "h264_rects"), ("delete window.VideoDecoder", "jpeg_rects")] {
        let (backend, mut vm) = serve(&Picture::solid(SIZE.0, SIZE.1, 0), "");
        let (mut browser, link) = open_page(&backend, 2, script);
        play_until(&backend, &mut vm, |reduction| reduction >= 2);
        assert!(backend.figure(&format!("/viewers/0/{counter}")) > 0);
        let seen = browser.canvas();
        let psnr = (0..8).map(|frame| seen.psnr(&grainy(frame))).fold(0.0, f64::max);
        assert!(psnr > 25.0, "{counter}: {psnr} dB");
        browser.wait_for(&grainy(7));

        link.set_rate(1000);
        play_until(&backend, &mut vm, |reduction| reduction == 0);
        browser.wait_for(&grainy(7));
        browser.assert_no_errors();
    }
}

#[test]
#[cfg_attr(not(feature = "jpeg"), ignore = "built without JPEG")]
fn a_photograph_goes_lossily_first_and_a_window_does_not() {
    let window = Picture::draw(SIZE.0, SIZE.1, |x, y| (x / 2) << 8 | (y / 100) << 20);
    for (picture, is_lossy) in [(window, false), (grainy(1), true)] {
        // The first picture measures the link. A third would make a motion.
        let (backend, mut vm) = serve(&grainy(0), "");
        let (mut browser, _link) = open_page(&backend, 4, "");
        browser.wait_for(&grainy(0));
        vm.update(1, 0, 0, &picture);
        browser.wait_for(&picture);
        assert_eq!(backend.figure("/viewers/0/jpeg_rects") > 0, is_lossy);
    }
}
