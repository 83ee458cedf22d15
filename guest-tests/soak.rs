//! Half an hour of a 3D guest that is watched, paused, moved and rebooted.

use std::io::Read;
use std::time::{Duration, Instant};

use crate::display::check_console;
use crate::harness::Guest;
use crate::rfb::Viewer;
use crate::scene::{self, frame_number, from_frame};
use crate::support::{inspectable, stdout};

const REBOOTS: u32 = 20;
const PAUSES_BETWEEN: u32 = 10;
const TIME: Duration = Duration::from_secs(30 * 60);
/// Tight with JPEG, H.264, and ZRLE.
const ENCODINGS: [&[i32]; 3] = [&[7, -32 + 8], &[50, 7], &[16]];

/// One viewer follows the scene, while another takes some updates and leaves in the middle of one.
fn visit(guest: &Guest, visits: &mut usize) {
    let mut follower = Viewer::connect(&guest.backend, &[]);
    let mut stranger = Viewer::connect(&guest.backend, ENCODINGS[*visits / 2 % 3]);
    stranger.enable_continuous_updates();
    stranger.socket.set_nonblocking(true).unwrap();
    for _ in 0..10 {
        let seen = follower.updates;
        follower.wait_until(|viewer| viewer.updates > seen);
        frame_number(&follower.picture).unwrap();
        let _ = stranger.socket.read(&mut [0; 1 << 16]);
    }
    *visits += 2;
}

/// From the console to the console.
fn live(mut guest: Guest, time: Duration, visits: &mut usize) -> Guest {
    let start = Instant::now();
    scene::start(&mut guest);
    let mut shadow_sizes = Vec::new();
    for pause in 1..=PAUSES_BETWEEN {
        visit(&guest, visits);
        shadow_sizes.push(guest.backend.figure("/device/shadow_bytes"));
        // Half of the time has no move, since a move makes each shadow anew.
        if pause > PAUSES_BETWEEN / 2 {
            stdout(guest.backend.run(&["rebind"]));
        }
        guest.qmp("stop");
        let frame = frame_number(&guest.backend.screenshot()).unwrap();
        guest.qmp("cont");
        guest.wait_for_screendump(0, from_frame(frame + 3));
        while start.elapsed() < time * pause / PAUSES_BETWEEN {
            visit(&guest, visits);
        }
    }
    println!("the shadows have taken {shadow_sizes:?} bytes");
    assert!(shadow_sizes.iter().all(|bytes| (1..=shadow_sizes[0] * 11 / 10).contains(bytes)));
    let mut guest = guest.reboot();
    let console = check_console(&mut guest);
    guest.expect(0, &console);
    guest
}

#[test]
#[ignore = "takes 30 minutes; run scripts/test soak"]
fn a_watched_3d_guest_through_pauses_moves_and_reboots() {
    let guest = Guest::boot(&inspectable(
        "--renderer software --resolution 800x600 --vnc 127.0.0.1:0 --insecure",
    ));
    // Mesa and the encoders allocate at their first use.
    let mut guest = live(guest, Duration::ZERO, &mut 0);
    let (before, start, mut visits) = (guest.backend.process.steady_usage(), Instant::now(), 0);
    for left in (1..=REBOOTS).rev() {
        guest = live(guest, TIME.saturating_sub(start.elapsed()) / left, &mut visits);
        println!("{:.0?}: {:.1?}", start.elapsed(), guest.backend.process.usage());
    }
    let after = guest.backend.process.wait_for_usage(before, 16.0);
    let flushes = guest.backend.figure("/device/flushes");
    println!("{flushes} frames and {visits} viewers: {before:.1?} to {after:.1?}");
}
