//! The host's folders in a throw-away guest, and what the guest cannot do beyond them.

use std::fs;
use std::process::Command;

use crate::harness::{Place, Started, tool};
use crate::support::{Picture, stderr, stdout, wait_until};

#[test]
fn a_guest_reaches_nothing_but_what_it_shares() {
    let guest = Started { place: Place::new().with_program("kms") };
    let place = &guest.place;
    for folder in ["build", "../data", "../out", "../other", "../other/build"] {
        fs::create_dir(place.path(folder)).unwrap();
    }
    fs::write(place.path("../data/input"), "data\n").unwrap();
    fs::write(place.path("../other/victim"), "mine").unwrap();
    let options = "--share ../data:ro --share ../out --screenshot last.png --frames frames";
    guest.ask(&format!("start --quiet --stop-with {} {options}", std::process::id()));

    check_access(&guest);
    check_other_folder(&guest);
    check_links(&guest);
}

fn check_access(guest: &Started) {
    let script =
        "cp ../data/input ../out/copy; mount -o remount,rw ../data; ! touch ../data/new; ls ..";
    assert!(!guest.exec(script).contains("other"));
    assert_eq!(fs::read_to_string(guest.place.path("../out/copy")).unwrap(), "data\n");
    assert!(!guest.place.path("../data/new").exists());
}

/// A subcommand that is aimed at `guest`, from the folder beside its own.
fn from_beside(guest: &Started, folder: &str, words: &str) -> Command {
    let mut command = guest.command(words);
    command.current_dir(guest.place.path("..").join(folder));
    command.env("VIRTGPUD_CONTROL", guest.place.path("control"));
    command
}

fn check_other_folder(guest: &Started) {
    let run = |folder, words| from_beside(guest, folder, words).output().unwrap();
    assert!(stderr(run("other", "exec -- rm -r build"), 125).contains("does not share"));
    assert!(guest.place.path("build").exists() && guest.place.path("../other/build").exists());
    assert_eq!(stdout(run("data", "exec -- ls")), "input\n");
    assert_eq!(stdout(run("other", "exec --workdir /usr/share -- pwd")), "/usr/share\n");
    assert!(stdout(run("other", "exec --workdir . -- ls")).contains("kms"));
    assert!(stderr(run("other", "exec --workdir /typo -- ls"), 126).contains("no folder /typo"));
}

fn check_links(guest: &Started) {
    let place = &guest.place;
    guest.exec(
        "ln -s ../other/victim last.png; ln -s ../other ../out/away
         (echo show 0 0 0; sleep 999) | ./kms >/dev/null 2>&1 &",
    );
    wait_until("a frame is saved", || place.path("frames/000001.png").exists());
    let mut screenshot = from_beside(guest, "data", "screenshot ../out/away/victim");
    assert!(stderr(screenshot.output().unwrap(), 1).contains("a guest could have made"));

    guest.exec(
        "rm -r frames; ln -s ../other frames; kill $(pidof kms); while pidof kms; do :; done",
    );
    guest.exec("(echo show 0 640 480; sleep 999) | ./kms >/dev/null 2>&1 &");
    guest.wait_for_screen("", |screen| screen.equals(&Picture::pattern(640, 480, 0)));
    assert!(stderr(guest.run("stop"), 1).contains("a guest could have made"));
    assert_eq!(fs::read(place.path("../other/victim")).unwrap(), b"mine");
    assert_eq!(place.path("../other").read_dir().unwrap().count(), 2);
    place.picture("last.png").equals(&Picture::pattern(640, 480, 0)).unwrap();
}

#[test]
fn a_guest_can_share_nothing_or_only_read_through_virtiofsd() {
    let place = Place::new();
    fs::write(place.path("input"), "data\n").unwrap();
    let mut bare = place.shell("--no-share", "pwd; ls -A; touch own; grep -c share /proc/mounts");
    assert_eq!(bare.output().unwrap().stdout, b"/scratch\n0\n");

    let virtiofsd = tool("tools/virtiofsd/virtiofsd");
    let options = format!("--share .:ro --virtiofsd {}", virtiofsd.display());
    let mut reader = place.shell(&options, "cat input; mount -o remount,rw .; ! rm input");
    assert_eq!(stdout(reader.output().unwrap()), "data\n");
    assert_eq!(place.path("").read_dir().unwrap().count(), 1);
}
