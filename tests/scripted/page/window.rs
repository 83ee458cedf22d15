//! A browser in a window, where keys, wheel and clipboard come from a real X server.

use std::path::Path;
use std::process::Stdio;

use crate::support::{Browser, Engine, Process, Xvfb, stdout, wait_until};

pub struct Window {
    pub browser: Browser,
    /// It holds the clipboard.
    copier: Option<Process>,
    _manager: Process,
    screen: Xvfb,
}

impl Window {
    /// The mouse is left over the guest's screen.
    pub fn open(engine: Engine, url: &str, layout: &str) -> Self {
        let screen = Xvfb::start(1400, 1000);
        let manager = Process::start(
            screen
                .command("openbox")
                .arg("--sm-disable")
                .stdout(Stdio::null())
                .stderr(Stdio::null()),
        );
        stdout(screen.command("setxkbmap").arg(layout).output().unwrap());
        let mut browser = Browser::on(&screen, engine).visit(url);
        browser.run(
            "await page.bringToFront(); await page.waitForFunction(() => document.hasFocus())",
        );
        let mut window = Self { browser, copier: None, _manager: manager, screen };
        window.point_at("canvas");
        window
    }

    /// `commands` are separated by spaces.
    pub fn xdotool(&self, commands: &str) {
        self.screen.xdotool(commands);
    }

    pub fn point_at(&mut self, selector: &str) {
        let middle = self.browser.evaluate(&format!(
            "((box) => [screenX + (outerWidth - innerWidth) / 2 + box.x + box.width / 2,
                        (window.mozInnerScreenY ?? screenY + outerHeight - innerHeight) + box.y + box.height / 2].map(Math.round).join(' ')
             )(document.querySelector('{selector}').getBoundingClientRect())"
        ));
        self.xdotool(&format!("mousemove {}", middle.as_str().unwrap()));
    }

    /// Another program copies something.
    pub fn copy(&mut self, target: &str, data: &[u8]) {
        self.copier = Some(self.screen.copy(target, data));
        wait_until("xclip has the clipboard", || self.clipboard(target) == data);
    }

    /// Another program selects a text, for as long as the result lives.
    pub fn select(&self, file: &Path) -> Process {
        let selector = Process::start(
            self.screen.command("xclip").arg("-quiet").arg(file).stderr(Stdio::null()),
        );
        wait_until("xclip has the selection", || {
            self.screen.command("xclip").arg("-o").output().unwrap().status.success()
        });
        selector
    }

    pub fn clipboard(&self, target: &str) -> Vec<u8> {
        self.screen.clipboard(target)
    }
}
