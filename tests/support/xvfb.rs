//! An X server for one viewer.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use rustix::process::Signal;
use x11rb::connection::Connection;
use x11rb::protocol::xproto::{ConnectionExt, ImageFormat};

use super::{Backend, Picture, Process, Speakers, artifact, stdout};

/// X11's name for text on the clipboard.
pub const UTF_8: &str = "UTF8_STRING";

pub struct Xvfb {
    server: Process,
    pub display: String,
    size: (u32, u32),
}

impl Xvfb {
    pub fn start(width: u32, height: u32) -> Self {
        let options = format!("-displayfd 1 -noreset -nolisten tcp -screen 0 {width}x{height}x24");
        let mut xvfb = Command::new("Xvfb");
        xvfb.args(options.split(' ')).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut server = Process::start(&mut xvfb);
        let number = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap();
        Self { server, display: format!(":{}", number.unwrap()), size: (width, height) }
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("DISPLAY", &self.display);
        command
    }

    /// gtk-vnc's viewer, connected to the first head.
    pub fn gvncviewer(&self, backend: &Backend, speakers: Option<&Speakers>) -> Process {
        let port: u16 = backend.vnc_address(0).rsplit(':').next().unwrap().parse().unwrap();
        let mut viewer = self.command("gvncviewer");
        viewer.arg(format!("127.0.0.1:{}", port - 5900));
        viewer.env("HOME", backend.path("")).env("NO_AT_BRIDGE", "1");
        speakers.inspect(|speakers| _ = speakers.connect(&mut viewer));
        let log = File::create(artifact(".log")).unwrap();
        Process::start(viewer.stdout(log.try_clone().unwrap()).stderr(log))
    }

    pub fn picture(&self) -> Picture {
        let ((connection, _), (width, height)) =
            (x11rb::connect(Some(&self.display)).unwrap(), self.size);
        let root = connection.setup().roots[0].root;
        let image = connection.get_image(
            ImageFormat::Z_PIXMAP,
            root,
            0,
            0,
            width as u16,
            height as u16,
            !0,
        );
        let bytes = image.unwrap().reply().unwrap().data;
        let pixels = bytes.as_chunks().0;
        let pixels = pixels.iter().map(|bytes| u32::from_le_bytes(*bytes) & 0xffffff).collect();
        Picture { width, height, pixels }
    }

    /// Has a program copy `data`, as the X11 `target`. It holds that until the process ends.
    pub fn copy(&self, target: &str, data: &[u8]) -> Process {
        let mut xclip = self.command("xclip");
        xclip.args(["-quiet", "-selection", "clipboard", "-target", target]);
        let mut owner = Process::start(xclip.stdin(Stdio::piped()).stderr(Stdio::null()));
        owner.0.stdin.take().unwrap().write_all(data).unwrap();
        owner
    }

    /// What a program would paste.
    pub fn clipboard(&self, target: &str) -> Vec<u8> {
        let mut xclip = self.command("timeout");
        xclip.args(["20", "xclip", "-out", "-selection", "clipboard", "-target", target]);
        xclip.output().unwrap().stdout
    }

    /// `commands` are separated by spaces.
    pub fn xdotool(&self, commands: &str) {
        stdout(self.command("xdotool").args(commands.split(' ')).output().unwrap());
    }
}

impl Drop for Xvfb {
    /// Killed outright, it would leave its socket behind.
    fn drop(&mut self) {
        self.server.signal(Signal::TERM);
        let _ = self.server.0.wait();
    }
}
