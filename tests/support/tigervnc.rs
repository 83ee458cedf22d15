//! TigerVNC's viewer, on an X server of its own.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rustix::process::Signal;

use super::{Backend, Picture, Process, artifact, eventually, stdout};

/// The viewer shrinks a window that would fill the screen.
const MARGIN: u32 = 64;

pub struct TigerVnc {
    pub viewer: Process,
    server: Process,
    display: String,
    size: (u32, u32),
}

impl TigerVnc {
    /// The viewer's window has the given size, and lies at 32,32.
    /// `options` are separated by spaces.
    pub fn start(backend: &Backend, width: u32, height: u32, options: &str) -> Self {
        let mut xvfb = Command::new("Xvfb");
        xvfb.args([
            "-displayfd",
            "1",
            "-noreset",
            "-nolisten",
            "tcp",
            "-screen",
            "0",
            &format!("{}x{}x24", width + MARGIN, height + MARGIN),
        ]);
        let mut server = Process::start(xvfb.stdout(Stdio::piped()).stderr(Stdio::null()));
        let display = format!(
            ":{}",
            BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap()
        );
        let mut viewer = Command::new("xtigervncviewer");
        viewer
            .current_dir(backend.path(""))
            .env("DISPLAY", &display)
            .env("HOME", backend.path(""))
            .env("VNC_PASSWORD", "sesame");
        // Without a menu key, it lays no hint about one over the picture.
        viewer.args([
            "-AutoSelect=0",
            "-RemoteResize=0",
            "-MenuKey=",
            "-AlertOnFatalError=0",
            "-geometry=+32+32",
        ]);
        viewer.args(options.split_whitespace()).arg(backend.vnc_address(0).replace(':', "::"));
        let viewer =
            Process::start(viewer.stderr(File::create(artifact("-tigervnc.log")).unwrap()));
        Self { viewer, server, display, size: (width, height) }
    }

    pub fn picture(&self) -> Picture {
        let dump = Command::new("xwd")
            .args(["-root", "-silent", "-display", &self.display])
            .output()
            .unwrap()
            .stdout;
        let (width, height) = (self.size.0 + MARGIN, self.size.1 + MARGIN);
        let pixels = dump[dump.len() - (width * height * 4) as usize..].as_chunks().0;
        let pixels = pixels.iter().map(|bytes| u32::from_le_bytes(*bytes) & 0xffffff).collect();
        Picture { width, height, pixels }.crop([MARGIN / 2, MARGIN / 2, self.size.0, self.size.1])
    }

    #[track_caller]
    pub fn wait_for(&self, check: impl Fn(&Picture) -> Result<(), String>) {
        eventually(|| self.picture().checked("-tigervnc.png", &check));
    }

    /// Points at a pixel of the picture, and then runs further commands of xdotool.
    pub fn xdotool(&self, x: u32, y: u32, commands: &str) {
        let commands = format!("mousemove {} {} {commands}", x + MARGIN / 2, y + MARGIN / 2);
        stdout(
            Command::new("xdotool")
                .env("DISPLAY", &self.display)
                .args(commands.split(' '))
                .output()
                .unwrap(),
        );
    }
}

impl Drop for TigerVnc {
    /// Killed outright, Xvfb would leave its socket behind.
    fn drop(&mut self) {
        self.server.signal(Signal::TERM);
        let _ = self.server.0.wait();
    }
}
