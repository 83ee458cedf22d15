//! A minute at a real desktop, which a guest records the first time.

use std::fs;
use std::path::Path;

use rustix::process::Signal;

use crate::harness::{Started, peers};
use crate::support::{Picture, Process, stdout, wait_until};

const PACKAGES: &str =
    "xfwm4,xfdesktop4,xfce4-panel,xfce4-terminal,thunar,adwaita-icon-theme,librsvg2-common";

/// Where a picture differs from the last, and what is there now.
pub type Step = (u32, u32, Picture);

/// XFCE at 1080p: a terminal opens, is typed at, scrolls and is dragged; a file manager opens and scrolls.
fn record(frames: &Path) {
    let guest = Started::new(&format!(
        "--desktop x11 --renderer 2d --resolution 1920x1080 --package {PACKAGES}"
    ));
    let settle = || guest.ask("wait --stable 4s --max-pixels 400 --timeout 3m");
    let open = |program: &str| {
        guest.ask(&format!("exec --background --env NO_AT_BRIDGE=1 -- {program}"));
        guest.ask("wait --change --max-pixels 5000 --timeout 3m");
        settle();
    };
    guest.exec("cp /etc/xdg/xfce4/panel/default.xml /etc/xdg/xfce4/xfconf/xfce-perchannel-xml/xfce4-panel.xml");
    guest.ask("exec --background -- xfwm4 --compositor=off");
    ["xfdesktop", "xfce4-panel"].into_iter().for_each(open);

    let mut recorder = Process::start(guest.command("record --frames").arg(frames));
    wait_until("it records", || frames.exists());
    open("xfce4-terminal --geometry 120x40+100+100");
    guest.ask("click 500 500");
    for line in ["ls --color -l /usr/bin | head -n 150\n", "cat /usr/share/common-licenses/GPL-3\n"]
    {
        stdout(guest.command("type --delay 120ms").arg(line).output().unwrap());
        settle();
    }
    guest.ask("drag --duration 4s 400 112 1000 250");
    open("thunar /usr/share");
    for _ in 0..8 {
        guest.ask("scroll down 1 --at 1000 540");
        guest.ask("wait --stable 300ms --max-pixels 400");
    }
    recorder.signal(Signal::INT);
    assert!(recorder.wait().success());
}

/// The box around all that differs.
fn step(old: &Picture, new: &Picture) -> Option<Step> {
    let differs =
        Picture::draw(new.width, new.height, |x, y| u32::from(old.at(x, y) != new.at(x, y)));
    differs.bounds_of(1).map(|area| (area[0], area[1], new.crop(area)))
}

/// The first picture, and each change.
pub fn session() -> (Picture, Vec<Step>) {
    let folder = peers::path("xfce");
    if !folder.exists() {
        let work = tempfile::tempdir_in(peers::path("")).unwrap();
        record(&work.path().join("frames"));
        fs::rename(work.path().join("frames"), &folder).unwrap();
    }
    let mut pictures = crate::frames::read(&folder);
    let first = pictures.next().unwrap();
    let steps =
        pictures.scan(first.clone(), |old, new| Some(step(&std::mem::replace(old, new), old)));
    (first.clone(), steps.flatten().collect())
}
