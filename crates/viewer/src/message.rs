//! What a page and the server say to each other, each message as one JSON text.

use serde::{Deserialize, Serialize};
use virtgpud_control::requests::{ClipboardType, PowerAction};

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Request {
    Key {
        scancode: u32,
        down: bool,
        /// What the browser's keyboard layout makes of it.
        character: Option<char>,
    },
    /// Characters from an input method, to be typed with the modifiers that are held.
    Text {
        text: String,
    },
    /// The buttons are RFB's, with Forward in the ninth bit.
    Point {
        head: usize,
        x: u16,
        y: u16,
        buttons: u16,
    },
    Slide {
        x: i16,
        y: i16,
        buttons: u16,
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
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Event {
    /// Comes first.
    Layout {
        name: String,
        /// Those that can be typed. `None` stands for all.
        characters: Option<String>,
    },
    /// Comes at the start, and after each change.
    About(About),
    Beat {
        milliseconds: Option<u64>,
    },
    Copied {
        types: Vec<ClipboardType>,
    },
    /// A program in the guest has fetched the clipboard that it was given.
    Pasted,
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
    /// Comes in place of all else, if the machine cannot be reached.
    Failed {
        problem: String,
        /// Only the user should try again, since each try may trouble somebody.
        is_final: bool,
    },
    /// The backend is about to exit.
    Stopped,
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
    pub serves_agent: bool,
    pub has_agent: bool,
    /// The ways that `--clipboard` leaves open.
    pub to_guest: bool,
    pub from_guest: bool,
    pub has_sound: bool,
    pub has_opus: bool,
    pub can_resize: bool,
    pub has_power: bool,
    pub can_reset: bool,
    /// The machine takes keys by what they mean in the browser, and not by their place.
    pub takes_characters: bool,
    /// The machine does not repeat a held key by itself.
    pub takes_repeats: bool,
}
