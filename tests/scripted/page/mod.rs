//! The web viewer's page, in real browsers. Each test leaves pictures of the states that it passes.

/// Makes two tests of a function that takes an engine.
macro_rules! in_both_browsers {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn chromium() {
                super::$test(crate::support::Engine::Chromium);
            }

            #[test]
            fn firefox() {
                super::$test(crate::support::Engine::Firefox);
            }
        }
    )*};
}

mod address;
mod clipboard;
mod downloads;
mod files;
mod heads;
mod keys;
mod link;
mod pen_touch_gamepad;
mod phone;
mod pointer;
mod previews;
mod relay;
mod sizing;
mod typing;
mod window;

use crate::input::{Device, EV_ABS, EV_REL, Event, INPUT};
use crate::remote::serve;
use crate::support::{Backend, Browser, Picture};
use crate::vmm::Vm;

const LEFT: u16 = 0x110;
const RIGHT: u16 = 0x111;

/// What the guest shows. The tablet has 64 steps for each of its pixels across, and 128 down.
fn screen() -> Picture {
    Picture::test_card(512, 256)
}

/// A VM that shows `screen`, with its keyboard, tablet and mouse.
fn start(options: &str) -> (Backend, Vm, [Device; 3]) {
    let (backend, vm) = serve(&screen(), &format!("{INPUT} {options}"));
    let devices = Device::all(&backend);
    (backend, vm, devices)
}

/// The backend's URL, with another site and path before its token.
fn url_at(backend: &Backend, place: &str) -> String {
    format!("{place}?{}", backend.url().split_once('?').unwrap().1)
}

/// The backend's URL under a name, where browsers withhold what needs HTTPS. It needs `PLAIN_SITE`.
fn plain_url(backend: &Backend) -> String {
    backend.url().replace("127.0.0.1", "vm.test")
}

const PLAIN_SITE: &str = "--web-origin http://vm.test";

impl Device {
    /// The pixel of `screen` at which the next button event happens, which must be this one.
    #[track_caller]
    fn button_at(&mut self, button: u16, is_down: bool) -> Option<(i32, i32)> {
        let events = self.until((1, button, is_down.into()));
        assert!(events.iter().all(|event| event.0 == EV_ABS), "{events:?}");
        events.last_chunk().map(|[x, y]| (x.2 / 64, y.2 / 128))
    }

    /// Takes a press and a release, and returns the pixel.
    #[track_caller]
    fn click_at(&mut self, button: u16) -> (i32, i32) {
        let pixel = self.button_at(button, true).unwrap();
        self.button_at(button, false);
        pixel
    }

    /// The clicks of the wheel up to the next left click, summed: up and right.
    #[track_caller]
    fn wheel_before_click(&mut self) -> [i32; 2] {
        let events = self.until((1, LEFT, 0));
        assert_eq!(events.iter().filter(|event| event.0 == 1).count(), 1, "{events:?}");
        let turns =
            |axis| events.iter().filter(move |event: &&Event| (event.0, event.1) == (EV_REL, axis));
        [8, 6].map(|axis| turns(axis).map(|event| event.2).sum())
    }
}

impl Browser {
    /// The name and the picture of the file that these clicks save.
    #[track_caller]
    fn download(&mut self, selectors: &str) -> (String, Picture) {
        let (name, file) = self.save_file(|browser| browser.click(selectors));
        (name, Picture::from_png(&file))
    }

    /// Waits until the page knows whether the guest has an agent.
    #[track_caller]
    fn wait_for_agent(&mut self, is_there: bool) {
        self.run(&format!("await page.waitForFunction(() => document.querySelector('#no-agent').hidden === {is_there})"));
    }

    #[track_caller]
    fn reload(&mut self) {
        self.run("await page.reload(); await page.waitForSelector('body.connected')");
    }
}
