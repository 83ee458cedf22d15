//! From a viewer's messages to the events of the virtio-input devices.

mod keyboard;
mod paste;
mod pointer;
mod qmp;
mod script;
mod survey;

use std::os::unix::net::UnixStream;

use crate::remote::SERVE;
use crate::rfb::{LEDS, POINTER_MODE, Viewer};
use crate::support::{Backend, Picture, TigerVnc, stderr, stdout, wait_until};
use crate::vmm::{Flavour, Frontend, Vm, bytes_of, words_of};

pub const INPUT: &str = "--keyboard-socket keyboard --tablet-socket tablet --mouse-socket mouse";
const EV_SYN: u16 = 0;
pub const EV_REL: u16 = 2;
pub const EV_ABS: u16 = 3;
const SHIFT: u32 = 0xffe1;
const CONTROL: u32 = 0xffe3;
const ALT: u32 = 0xffe9;
const NUM_LOCK_LIGHT: u32 = 0;
const CAPS_LOCK_LIGHT: u32 = 1;

/// Type, code and value.
pub type Event = (u16, u16, i32);

/// A guest's input driver, with as few buffers as QEMU gives it.
pub struct Device(Frontend);

impl Device {
    pub fn connect(backend: &Backend, name: &str) -> Self {
        let mut vmm =
            Frontend::new(UnixStream::connect(backend.path(name)).unwrap(), Flavour::Qemu);
        vmm.start();
        (0..4).for_each(|_| vmm.rings[0].offer(&vmm.ram, &[], 1, 8));
        wait_until("the device runs", || {
            backend.status()["input"].as_array().unwrap().contains(&name.into())
        });
        Self(vmm)
    }

    pub fn all(backend: &Backend) -> [Self; 3] {
        ["keyboard", "tablet", "mouse"].map(|name| Self::connect(backend, name))
    }

    /// With buffers enough that nobody needs to read it.
    pub fn with_room(mut self) -> Self {
        (0..200).for_each(|_| self.0.rings[0].offer(&self.0.ram, &[], 1, 8));
        self
    }

    pub fn is_quiet(&self) -> bool {
        self.0.rings[0].replies_waiting(&self.0.ram) == 0
    }

    /// The next event that is not a mere end of report.
    #[track_caller]
    pub fn next_event(&mut self) -> Event {
        loop {
            let event = self.take();
            if event.0 != EV_SYN {
                return event;
            }
        }
    }

    /// The next event, if one is waiting.
    pub fn poll(&mut self) -> Option<Event> {
        (!self.is_quiet()).then(|| self.take())
    }

    #[track_caller]
    fn take(&mut self) -> Event {
        let words = words_of(&self.0.rings[0].take(&self.0.ram));
        self.0.rings[0].offer(&self.0.ram, &[], 1, 8);
        (words[0] as u16, (words[0] >> 16) as u16, words[1] as i32)
    }

    /// The events that come before `last`.
    #[track_caller]
    pub fn until(&mut self, last: Event) -> Vec<Event> {
        std::iter::repeat_with(|| self.next_event()).take_while(|&event| event != last).collect()
    }

    /// `+30 -30` is a press and a release of key 30.
    #[track_caller]
    pub fn expect_keys(&mut self, keys: &str) {
        for (index, expected) in keys.split_whitespace().enumerate() {
            let (kind, code, value) = self.next_event();
            assert_eq!(
                (kind, format!("{}{code}", if value == 0 { '-' } else { '+' })),
                (1, expected.into()),
                "at {index} of {keys:.99}"
            );
        }
    }

    pub fn set_light(&mut self, light: u32, is_on: bool) {
        self.0.rings[1].offer(&self.0.ram, &bytes_of(&[0x11 | light << 16, is_on.into()]), 8, 0);
        self.0.rings[1].take(&self.0.ram);
    }
}

pub fn start(options: &str) -> (Backend, Vm, [Device; 3], Viewer) {
    let (backend, mut vm) = Vm::start(&format!("{SERVE} {INPUT} {options}"));
    vm.show(0, 1, &Picture::pattern(512, 256, 1));
    let (devices, viewer) =
        (Device::all(&backend), Viewer::connect(&backend, &[LEDS, POINTER_MODE]));
    (backend, vm, devices, viewer)
}

fn tap(viewer: &mut Viewer, keysym: u32) {
    viewer.keysym(keysym, true);
    viewer.keysym(keysym, false);
}

#[test]
fn what_a_viewer_holds_is_released_when_it_leaves_even_during_a_pause() {
    let (_backend, _vm, [mut keyboard, mut tablet, _], mut viewer) = start("");
    viewer.scancode(29, true);
    viewer.pointer(1, 1, 1);
    keyboard.expect_keys("+29");
    tablet.until((1, 0x110, 1));
    keyboard.0.stop();
    drop(viewer);
    tablet.until((1, 0x110, 0));
    keyboard.0.start();
    keyboard.expect_keys("-29");
}

#[test]
fn tigervnc_types_and_clicks() {
    let (backend, _vm, [mut keyboard, mut tablet, _], _) = start("");
    let viewer = TigerVnc::start(&backend, 512, 256, "");
    viewer.wait_for(|seen| seen.equals(&Picture::pattern(512, 256, 1)));
    viewer.xdotool(
        100,
        50,
        "click 1 search --name TigerVNC windowfocus --sync key --window 0 a Up",
    );
    assert_eq!(tablet.until((1, 0x110, 1)).last(), Some(&(EV_ABS, 1, 50 * 128 + 64)));
    keyboard.expect_keys("+30 -30 +103 -103");
}

#[test]
fn key_type_and_click_work_the_devices() {
    let (backend, _vm, devices, _) = start("");
    let [mut keyboard, mut tablet, _] = devices.map(Device::with_room);
    stdout(backend.run(&[
        "key",
        "Ctrl+Alt+T",
        "shift-f10",
        "ctrl++",
        "PageUp",
        "A",
        "-",
        "space",
        "comma",
    ]));
    keyboard.expect_keys(
        "+29 +56 +20 -20 -56 -29  +42 +68 -68 -42  +29 +42 +13 -13 -42 -29  +104 -104",
    );
    keyboard.expect_keys("+42 +30 -30 -42  +12 -12  +57 -57  +51 -51");
    for (arguments, words) in [
        (&["key", "a", "hyper+x"][..], "no key is called \"hyper\""),
        (&["key", "ctrl+"], "no key is called"),
        (&["type", "aä"], "no key for 'ä'"),
        (&["click", "512", "0"], "outside the screen, which is 512x256"),
    ] {
        assert!(stderr(backend.run(arguments), 1).contains(words), "{arguments:?}");
    }
    stdout(backend.run(&["type", "--delay", "1ms", "--", "-b\n"]));
    keyboard.expect_keys("+12 -12 +48 -48 +28 -28");

    stdout(backend.run(&["click", "--button", "right", "--count", "2", "100", "50"]));
    assert_eq!(
        tablet.until((1, 0x111, 1))[..2],
        [(EV_ABS, 0, 100 * 64 + 32), (EV_ABS, 1, 50 * 128 + 64)]
    );
    assert!(tablet.until((1, 0x111, 1)).contains(&(1, 0x111, 0)));
}
