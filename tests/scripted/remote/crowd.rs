//! Many viewers, and bad links.

use std::time::Duration;

use super::serve;
use crate::rfb::*;
use crate::support::{Link, Picture, inspectable, wait_until};

#[test]
fn stalled_and_slow_viewers_skip_frames_and_hold_nobody_up() {
    const FRAMES: u32 = 200;
    let frame = |number| Picture::draw(800, 600, |x, y| (number << 12) + x + y);
    let (backend, mut vm) = serve(&frame(0), &inspectable("--refresh-rate 240"));
    let mut stalled = Viewer::connect(&backend, &[CONTINUOUS]);
    let link = Link::to(&backend.vnc_address(0), 16, Duration::ZERO);
    let mut slow = Viewer::connect_to(&link.address, &[FENCE, CONTINUOUS]);
    let mut quick = Viewer::connect(&backend, &[]);
    stalled.enable_continuous_updates();
    slow.enable_continuous_updates();
    std::thread::scope(|scope| {
        scope.spawn(|| slow.wait_for(&frame(FRAMES)));
        for picture in (1..=FRAMES).map(frame) {
            vm.update(1, 0, 0, &picture);
            quick.wait_for(&picture);
        }
    });
    assert!(slow.updates < FRAMES as usize / 2, "{} updates", slow.updates);
    // The frames come to 366 MiB, so none can have been queued.
    assert!(backend.process.usage().anonymous_mebibytes < 80.0);
    stalled.wait_for(&frame(FRAMES));
    assert!(stalled.updates < 10, "{} updates", stalled.updates);
}

#[test]
fn thirty_two_viewers_all_end_on_the_last_frame() {
    let frame = |number| Picture::pattern(640, 480, number);
    let (backend, mut vm) = serve(&frame(0), &inspectable(""));
    let address = backend.vnc_address(0);
    let mut viewers: Vec<_> =
        (0..32).map(|_| Viewer::connect_to(&address, &[FENCE, CONTINUOUS])).collect();
    let last = frame(100);
    std::thread::scope(|scope| {
        for viewer in &mut viewers {
            viewer.enable_continuous_updates();
            scope.spawn(|| viewer.wait_for(&last));
        }
        for number in 1..=100 {
            vm.update(1, 0, 0, &frame(number));
            backend.screenshot();
        }
    });
    assert!(backend.process.usage().anonymous_mebibytes < 150.0);
    viewers.clear();
    wait_until("all have left", || backend.status()["viewers"] == serde_json::json!([]));
}

#[test]
fn the_viewer_past_the_cap_is_told_why() {
    let (backend, _vm) = serve(&Picture::pattern(64, 64, 0), "");
    let address = backend.vnc_address(0);
    let _crowd: Vec<_> = (0..64).map(|_| Viewer::connect_to(&address, &[])).collect();
    let mut late = Viewer::greet(&address, "003.008");
    late.read(2);
    late.send(&[&[1]]);
    assert_eq!((late.number(4), late.text()), (1, "there are too many viewers".into()));
}
