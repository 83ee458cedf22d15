//! Clicks and keys from a script arrive in a real toolkit, all of them and in order.

use std::fs;
use std::process::Command;

use crate::harness::Started;
use crate::support::{Process, SOURCE, ensure, eventually};

/// With `busy_processes`, so many others compete for the host's CPUs.
fn check(desktop: &str, rounds: usize, busy_processes: usize) {
    let guest = Started::new(&format!(
        "--desktop {desktop} --resolution 640x400 --package python3-pyqt6,qt6-wayland"
    ));
    fs::copy(format!("{SOURCE}/guest-tests/programs/form.py"), guest.place.path("form.py"))
        .unwrap();
    guest.exec("python3 form.py >events 2>errors &");
    guest.ask("wait --text Press --timeout 2m");
    let spin = |_| Process::start(Command::new("sh").args(["-c", "while :; do :; done"]));
    let _load: Vec<_> = (0..busy_processes).map(spin).collect();

    for _ in 0..rounds {
        for words in ["click 320 100", "move 320 300", "click 320 300", "type blue", "key Return"] {
            guest.ask(words);
        }
    }
    for words in ["click 320 300", "type end", "key Return"] {
        guest.ask(words);
    }
    let events = eventually(|| {
        let events = fs::read_to_string(guest.place.path("events")).unwrap();
        ensure(events.ends_with("nd\n"), || format!("Qt has seen:\n{events}")).map(|()| events)
    });
    assert_eq!(events, "click\ntext blue\n".repeat(rounds) + "text end\n");
}

#[test]
#[ignore = "long; run scripts/test long"]
fn two_hundred_rounds_arrive_under_weston_on_a_loaded_host() {
    check("wayland", 200, 2 * std::thread::available_parallelism().unwrap().get());
}

#[test]
#[ignore = "long; run scripts/test long"]
fn twenty_rounds_arrive_under_either_desktop() {
    check("wayland", 20, 0);
    check("x11", 20, 0);
}
