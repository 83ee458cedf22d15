//! A desktop as its user has it: under systemd, as an ordinary user, with the agent and with sound.

mod every_device;
mod gnome;
mod page;
mod plasma;
mod resets;
mod saving;
mod three_d;
mod workstation;
mod xfce;

use std::fs;

use rustix::process::Signal;

use crate::harness::Guest;
use crate::support::{Audio, Picture, Process, TigerVnc, artifact, ensure, eventually, stdout};

/// What a command in the user's Wayland session starts with.
const AS_WAYLAND_USER: &str =
    "runuser -u user -- env XDG_RUNTIME_DIR=/run/user/1000 WAYLAND_DISPLAY=wayland-0";
/// Keeps Xorg from OpenGL, which an emulated CPU would have to draw.
const PLAIN_XORG: &str = r#"printf 'Section "Device"\nIdentifier "gpu"\nOption "AccelMethod" "none"\nEndSection\n' >/etc/X11/xorg.conf"#;

/// Makes the account, runs `setup`, and hands the machine to systemd. That gets no login on `hvc0`, where
/// our shell is under cloud-hypervisor.
fn start_systemd(guest: &mut Guest, setup: &str) {
    guest.run(&format!(
        r#"set -e; useradd --create-home --uid 1000 user; chmod 755 /run/user; systemd-machine-id-setup
           /usr/lib/systemd/systemd-update-done
           ln -s /dev/null /etc/systemd/system/serial-getty@hvc0.service
           runuser -u user -- sh -c 'cd; mkdir Inbox .config; printf "XDG_%s_DIR=\"$HOME/Inbox\"\n" DESKTOP DOWNLOAD >.config/user-dirs.dirs'
           {setup}
           echo /usr/lib/systemd/systemd >/run/next-init"#
    ));
}

/// The setup for [`start_systemd`] that logs the user in at the first console, and runs `session` there.
fn log_in_at_console(session: &str) -> String {
    format!(
        r"mkdir /etc/systemd/system/getty@tty1.service.d
          printf '[Service]\nExecStart=\nExecStart=agetty --autologin user tty1\n' >/etc/systemd/system/getty@tty1.service.d/login.conf
          echo 'NO_AT_BRIDGE=1 exec {session} >/tmp/session.log 2>&1' >/home/user/.profile"
    )
}

/// Waits for one program after another, since all of them may take longer than one deadline.
fn wait_for_login(guest: &mut Guest, programs: &[&str]) {
    for program in programs {
        guest.run(&format!("until pidof {program}; do sleep 2; done"));
    }
    guest.backend.wait_for_status("/agent", "connected");
}

/// Commands in the user's session that copy stdin and paste to stdout. A media type is added to each.
struct Clipboard<'a> {
    copy: &'a str,
    paste: &'a str,
    text_type: &'a str,
}

impl Clipboard<'_> {
    fn copy(&self, guest: &mut Guest, kind: &str, data: &[u8]) {
        let escaped: String = data.iter().map(|byte| format!("\\{byte:03o}")).collect();
        guest.run(&format!("printf '{escaped}' | {} {kind} >/dev/null 2>&1", self.copy));
    }

    fn wait_for(&self, guest: &mut Guest, kind: &str, data: &[u8]) {
        guest.wait_for(&format!(
            "timeout 20 {} {kind} | sha256sum | grep {}",
            self.paste,
            digest(data)
        ));
    }

    /// Both ways: a text through a real viewer, and a long text and a picture through the command line.
    fn check(&self, guest: &mut Guest) {
        let screen = guest.backend.screenshot();
        let viewer = TigerVnc::start(&guest.backend, screen.width, screen.height, "");
        viewer.focus();
        let (inward, outward) = ("Grüße → 客人\nfrom the host", "Привет ✓\nfrom the guest");
        let _owner = viewer.copy(inward);
        self.wait_for(guest, self.text_type, inward.as_bytes());
        self.copy(guest, self.text_type, outward.as_bytes());
        viewer.wait_for_clipboard(outward);
        drop(viewer);

        let long = "é→ a line\n".repeat(30_000).into_bytes();
        let pictures = [1, 2].map(|seed| Picture::pattern(64, 48, seed).to_png());
        for (kind, data) in [(self.text_type, &long), ("image/png", &pictures[0])] {
            stdout(guest.backend.run_with_input(&["clipboard", "set"], data));
            self.wait_for(guest, kind, data);
        }
        self.copy(guest, "image/png", &pictures[1]);
        eventually(|| {
            let pasted = guest.backend.run(&["clipboard", "get"]);
            ensure(pasted.stdout == pictures[1], || String::from_utf8_lossy(&pasted.stderr).into())
        });
    }
}

fn digest(data: &[u8]) -> String {
    format!("{:x}", <sha2::Sha256 as sha2::Digest>::digest(data))
}

fn check_files(guest: &mut Guest) {
    let large: Vec<_> =
        (0..3_000_001u32).map(|index| (index.wrapping_mul(0x9e37_79b9) >> 24) as u8).collect();
    let files = [(r" a b\n=[ü].txt ", &b"text"[..]), ("empty", b""), ("large", &large)];
    for (name, data) in files {
        fs::write(guest.backend.path(name), data).unwrap();
    }
    stdout(guest.backend.run(&[&["send"], &files.map(|file| file.0)[..]].concat()));
    for (name, data) in files {
        assert!(
            guest.run(&format!("sha256sum <'/home/user/Inbox/{name}'")).starts_with(&digest(data))
        );
    }
}

pub fn check_resize(guest: &Guest, is_desktop: impl Fn(&Picture) -> Result<(), String>) {
    for (width, height) in [(1000, 700), (1440, 900)] {
        stdout(guest.backend.run(&[
            "resize",
            "--wait",
            "--timeout",
            "2m",
            &format!("{width}x{height}"),
        ]));
        guest.wait_for_screen(|screen| {
            screen.has_size(width, height).and_then(|()| is_desktop(screen))
        });
    }
}

/// `as_user` is what a command in the session starts with.
fn check_tone(guest: &mut Guest, as_user: &str) {
    const HERTZ: [f64; 2] = [440.0, 1000.0];
    fs::write(guest.backend.path("tone"), Audio::tone(HERTZ, 3.0).bytes()).unwrap();
    stdout(guest.backend.run(&["send", "tone"]));
    let video = artifact(".mp4");
    let _ = fs::remove_file(&video);
    let mut recorder =
        Process::start(guest.backend.command(&["record", "--size", "320x200"]).arg(&video));
    eventually(|| fs::metadata(&video).map_err(|error| error.to_string()));
    guest.run(&format!("{as_user} aplay -f dat /home/user/Inbox/tone"));
    guest.backend.wait_for_status("/sound", "silent");
    recorder.signal(Signal::INT);
    assert!(recorder.wait().success());
    Audio::of_video(&video).has_tone(HERTZ, 2.0).unwrap();
}
