//! What a page and the server say to each other, each message as one JSON text.

use serde::{Deserialize, Serialize};
use virtgpud_control::requests::{ClipboardType, PowerAction};

/// A message from the page.
#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Request {
    /// A key has moved. The scancode is from PC set 1, with the top bit in place of the prefix
    /// 0xe0.
    Key {
        scancode: u32,
        down: bool,
        /// What the browser's keyboard layout makes of the key.
        character: Option<char>,
    },
    /// Characters from an input method, to be typed with the modifiers that are held.
    Text {
        text: String,
    },
    /// The pointer's position on a head. The buttons are RFB's mask, with Forward in the ninth bit.
    Point {
        head: usize,
        x: u16,
        y: u16,
        buttons: u16,
    },
    /// Relative motion of a pointer that the page has captured.
    Slide {
        x: i16,
        y: i16,
        buttons: u16,
    },
    /// How the pen is held, or `None` if it has left the picture.
    Pen {
        pose: Option<PenPose>,
    },
    /// All fingers on the picture. Each keeps its place in the list for as long as it touches.
    Touch {
        fingers: Vec<Option<Finger>>,
    },
    /// All buttons and axes of the W3C's standard gamepad.
    Gamepad {
        buttons: Vec<f64>,
        axes: Vec<f64>,
    },
    /// Starts typing a paste, in place of any that this session is typing. The page chooses its
    /// `id`.
    Type {
        id: u64,
        text: String,
    },
    StopTyping,
    /// Asks how far a paste of an earlier session has got.
    Recall {
        id: u64,
    },
    Power {
        action: PowerAction,
    },
}

/// A point of a head, by fractions of its width and its height.
#[derive(Clone, Copy, Deserialize)]
pub struct HeadSpot {
    pub head: usize,
    pub across: f64,
    pub down: f64,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PenPose {
    pub spot: HeadSpot,
    /// From 0, while the pen hovers, to 1.
    pub pressure: f64,
    /// The degrees by which it leans to the right, and towards the user.
    pub tilt: [f64; 2],
    pub is_eraser: bool,
    /// The two buttons on its side.
    pub buttons: [bool; 2],
}

#[derive(Clone, Copy, Deserialize)]
pub struct Finger {
    /// A number that is new for each touch.
    pub id: u16,
    pub spot: HeadSpot,
}

/// A message to the page.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Event {
    /// The guest's keyboard layout. This comes before the first `About`.
    Layout {
        name: String,
        /// The characters that the layout can type. `None` stands for all.
        characters: Option<String>,
    },
    /// The description of the machine, at the start and after each change.
    About(About),
    /// A sign of life, with the last round trip once one has been measured.
    Beat { milliseconds: Option<u64> },
    /// Small parts of the frame with this `serial` number, ahead of the head's own connection.
    Preview { head: usize, serial: u64, patches: Vec<Patch> },
    /// The guest's clipboard now offers these types.
    Copied { types: Vec<ClipboardType> },
    /// A program in the guest has fetched the clipboard that it was given.
    Pasted,
    /// How many characters of a paste the guest has.
    Typing { count: usize },
    /// A paste has ended. There is no count if the paste is unknown.
    Typed { count: Option<usize>, problem: Option<String> },
    /// The answer to [`Request::Power`].
    Powered { problem: Option<String> },
    /// The machine cannot be reached. Only beats follow.
    Failed {
        problem: String,
        /// Only the user should try again, since each try may trouble somebody.
        is_final: bool,
    },
    /// The backend is about to exit.
    Stopped,
}

/// A small picture, and where its top-left corner lies on a head.
#[derive(Serialize)]
pub struct Patch {
    pub x: u32,
    pub y: u32,
    /// The picture's file, in Base64.
    pub png: String,
}

/// What the page needs to know of the machine, to offer only what will work.
#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct About {
    pub name: String,
    pub renderer: String,
    pub heads: usize,
    /// The top-left corner of each head that is part of the guest's desktop.
    pub places: Vec<Option<(u32, u32)>>,
    /// The renderer has lost a newer picture than one that is shown, or not yet delivered it.
    pub is_stale: bool,
    pub view_only: bool,
    pub has_keyboard: bool,
    pub has_mouse: bool,
    pub has_pen: bool,
    pub has_touchscreen: bool,
    pub has_gamepad: bool,
    /// The VM has a port for spice-vdagent, which also resizes and takes files.
    pub serves_agent: bool,
    /// The agent is connected.
    pub has_agent: bool,
    /// `--clipboard` lets clipboards and files into the guest.
    pub to_guest: bool,
    /// `--clipboard` lets the guest's clipboard out.
    pub from_guest: bool,
    pub has_sound: bool,
    pub has_opus: bool,
    /// This viewer may speak into the sound card.
    pub has_microphone: bool,
    /// A program in the guest records from the sound card.
    pub is_recording: bool,
    /// This viewer may download files.
    pub has_downloads: bool,
    pub can_resize: bool,
    pub has_power: bool,
    pub can_reset: bool,
    /// The machine takes keys by what they mean in the browser, and not by their place.
    pub takes_characters: bool,
    /// The machine does not repeat a held key by itself.
    pub takes_repeats: bool,
}
