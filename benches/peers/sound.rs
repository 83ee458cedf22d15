//! From `aplay` in a guest to a listener's speakers.

use std::time::Instant;

use crate::harness::own_vm::OwnVm;
use crate::harness::{DESKTOP_IMAGE, Guest, SHARE};
use crate::report::{Report, Target, in_turn};
use crate::support::{Audio, Browser, Speakers, Xvfb, wait_until};

const HERTZ: [f64; 2] = [440.0, 1000.0];
const SECONDS: f64 = 3.0;

/// Milliseconds until the tone is heard, and its gaps.
fn play(guest: &mut Guest, speakers: &Speakers) -> [f64; 2] {
    // All is started beforehand, since that takes an emulated CPU longer than what is measured.
    guest.run(
        "rm -f /tmp/go /tmp/done; mkfifo /tmp/go
         (cat /tmp/go /tmp/tone | aplay -t raw -f dat; touch /tmp/done) >/dev/null 2>&1 &",
    );
    guest.wait_for("pidof aplay && grep -q PREPARED /proc/asound/card0/pcm0p/sub0/status");
    speakers.forget();
    let start = Instant::now();
    guest.send(": >/tmp/go");
    guest.run("until test -e /tmp/done; do sleep 1; done");
    wait_until("the tone has ended", || {
        let heard = speakers.heard();
        heard.loud_part().end + 24_000 < heard.pairs.len()
    });
    let heard = speakers.heard();
    heard.has_tone(HERTZ, 0.9 * SECONDS).unwrap();
    [(speakers.onset().unwrap() - start).as_secs_f64() * 1000.0, heard.gaps(HERTZ[0]) as f64]
}

pub fn measure(report: &mut Report) {
    let options = "--desktop --renderer 2d --vnc 127.0.0.1:0 --insecure --web 127.0.0.1:0";
    let mut guest = OwnVm { options, qemu: "", new_qemu: false, image: &DESKTOP_IMAGE }.boot();
    std::fs::write(SHARE.join("tone"), Audio::tone(HERTZ, SECONDS).bytes()).unwrap();
    guest.run("modprobe virtio_snd; cp /run/virtgpud/tone /tmp/tone");

    let speakers = [Speakers::start(), Speakers::start()];
    let _page = Browser::listen(guest.backend.status()["web"].as_str().unwrap(), &speakers[0]);
    let screen = Xvfb::start(1400, 900);
    let _viewer = screen.gvncviewer(&guest.backend, Some(&speakers[1]));
    wait_until("both are connected", || {
        guest.backend.status()["viewers"][1]["updates"].as_u64() > Some(0)
    });
    let figures = in_turn(9, [0, 1], |listener| play(&mut guest, &speakers[listener]));
    for (listener, [delay, gaps]) in ["the page", "gvncviewer"].into_iter().zip(figures) {
        report.figure(
            &format!("Sound: from aplay to {listener}'s speakers, ms"),
            &delay,
            Some(Target::AtMost(150.0)),
        );
        report.figure(
            &format!("Sound: gaps in 3 s on {listener}"),
            &gaps,
            Some(Target::AtMost(0.0)),
        );
    }
}
