//! What a page and the server say to each other, each message as one JSON text.

use serde::{Deserialize, Serialize};

use crate::console::web::about::About;
use crate::control::requests::{ClipboardType, PowerAction};

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Request {
    Key {
        scancode: u32,
        down: bool,
    },
    /// Characters from an input method, to be typed with the modifiers that are held.
    Text {
        text: String,
    },
    /// The buttons are RFB's.
    Point {
        head: usize,
        x: u16,
        y: u16,
        buttons: u8,
    },
    Slide {
        x: i16,
        y: i16,
        buttons: u8,
    },
    /// A paste, in place of any that this session is typing. The page chooses its number.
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

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Event {
    /// Comes first.
    Layout {
        name: String,
        characters: String,
    },
    /// Comes at the start, and after each change.
    About(About),
    Beat {
        milliseconds: Option<u64>,
    },
    Copied {
        types: Vec<ClipboardType>,
    },
    /// How many characters of a paste the guest has.
    Typing {
        count: usize,
    },
    /// The last word on a paste. It has no count if the paste is unknown.
    Typed {
        count: Option<usize>,
        problem: Option<String>,
    },
    Powered {
        problem: Option<String>,
    },
}
