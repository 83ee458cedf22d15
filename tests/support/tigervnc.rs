//! TigerVNC's viewer, on an X server of its own.

use std::fs::File;

use super::{Backend, Picture, Process, UTF_8, Xvfb, artifact, ensure, eventually};

/// The viewer shrinks a window that would fill the screen.
const MARGIN: u32 = 64;

pub struct TigerVnc {
    pub viewer: Process,
    screen: Xvfb,
    size: (u32, u32),
}

impl TigerVnc {
    /// The viewer's window has the given size, and lies at 32,32.
    /// `options` are separated by spaces.
    pub fn start(backend: &Backend, width: u32, height: u32, options: &str) -> Self {
        let screen = Xvfb::start(width + MARGIN, height + MARGIN);
        let (mut viewer, status) = (screen.command("xtigervncviewer"), backend.status());
        viewer
            .current_dir(backend.path(""))
            .env("HOME", backend.path(""))
            .env("VNC_PASSWORD", status["vnc_password"].as_str().unwrap_or("sesame"));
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
        Self { viewer, screen, size: (width, height) }
    }

    pub fn picture(&self) -> Picture {
        self.screen.picture().crop([MARGIN / 2, MARGIN / 2, self.size.0, self.size.1])
    }

    #[track_caller]
    pub fn wait_for(&self, check: impl Fn(&Picture) -> Result<(), String>) {
        eventually(|| self.picture().checked("-tigervnc.png", &check));
    }

    /// Copies a text on the viewer's desktop, which holds it until the process ends.
    pub fn copy(&self, text: &str) -> Process {
        self.screen.copy(UTF_8, text.as_bytes())
    }

    /// Waits until a program on the viewer's desktop would paste `text`.
    #[track_caller]
    pub fn wait_for_clipboard(&self, text: &str) {
        eventually(|| {
            let pasted = self.screen.clipboard(UTF_8);
            ensure(pasted == text.as_bytes(), || {
                format!("it has {:.80}", String::from_utf8_lossy(&pasted))
            })
        });
    }

    /// It shares the clipboard only while it has the focus, which no window manager gives it here.
    pub fn focus(&self) {
        self.screen.xdotool("search --sync --onlyvisible --name TigerVNC windowfocus --sync");
    }

    /// Points at a pixel of the picture, and then runs further commands of xdotool.
    pub fn xdotool(&self, x: u32, y: u32, commands: &str) {
        self.screen.xdotool(&format!("mousemove {} {} {commands}", x + MARGIN / 2, y + MARGIN / 2));
    }
}
