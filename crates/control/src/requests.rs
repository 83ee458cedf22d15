//! The parameters and answers of the API, shared by its server and its client. Times are seconds.

use serde::{Deserialize, Serialize};
use virtgpud_screen::{Rect, Size};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Mp4,
    /// One PNG after another, for every flush.
    Frames,
    /// One PNG at the end: the last picture that was not empty. Nothing, if all were.
    Last,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ScreenshotQuery {
    pub cursor: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Until {
    Match,
    Image,
    Stable,
    Change,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WaitQuery {
    pub until: Until,
    /// For `Until::Stable`.
    pub duration: Option<f64>,
    pub timeout: Option<f64>,
    pub region: Option<String>,
    #[serde(default)]
    pub tolerance: u8,
    #[serde(default)]
    pub max_pixels: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct WaitAnswer {
    pub met: bool,
    pub reason: Option<String>,
    pub differing_pixels: Option<u64>,
    /// PNG files, in base64.
    pub actual: Option<String>,
    pub diff: Option<String>,
    /// For `Until::Image`.
    pub found: Option<Found>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FindQuery {
    pub region: Option<String>,
    #[serde(default)]
    pub tolerance: u8,
    #[serde(default)]
    pub max_pixels: u64,
}

#[derive(Serialize, Deserialize)]
pub struct FindAnswer {
    pub found: Option<Found>,
}

/// A match on the screen: its centre, and its size.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Found {
    pub x: u32,
    pub y: u32,
    pub width: u32,
    pub height: u32,
}

impl From<Rect> for Found {
    fn from(Rect { x, y, width, height }: Rect) -> Self {
        Self { x: x + width / 2, y: y + height / 2, width, height }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct RecordQuery {
    pub format: Format,
    pub cursor: bool,
    pub duration: Option<f64>,
    pub size: Option<String>,
    /// `RRGGBB`.
    pub background: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Keys {
    pub keys: Vec<String>,
    pub hold: Option<f64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Text {
    pub text: String,
    pub delay: Option<f64>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Button {
    #[default]
    Left,
    Middle,
    Right,
    WheelUp,
    WheelDown,
    WheelLeft,
    WheelRight,
    Back,
    Forward,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Click {
    pub x: u32,
    pub y: u32,
    #[serde(default)]
    pub button: Button,
    pub count: Option<u8>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Point {
    pub x: u32,
    pub y: u32,
}

/// The buttons that can stay down.
#[derive(Clone, Copy, Default, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum HeldButton {
    #[default]
    Left = Button::Left as isize,
    Middle = Button::Middle as isize,
    Right = Button::Right as isize,
    Back = Button::Back as isize,
    Forward = Button::Forward as isize,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Drag {
    pub from: Point,
    pub to: Point,
    #[serde(default)]
    pub button: HeldButton,
    pub duration: Option<f64>,
}

#[derive(Clone, Copy, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Up = Button::WheelUp as isize,
    Down = Button::WheelDown as isize,
    Left = Button::WheelLeft as isize,
    Right = Button::WheelRight as isize,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scroll {
    pub direction: Direction,
    pub count: Option<u8>,
    /// Without it, the pointer stays where it is.
    pub at: Option<Point>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Held {
    pub keys: Vec<String>,
    pub buttons: Vec<HeldButton>,
}

#[derive(Clone, Copy, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum PowerAction {
    /// Press the power button, which asks the guest to shut down
    Button,
    /// Reset the machine at once; the guest loses what it has not saved
    Reset,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Power {
    pub action: PowerAction,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ClipboardType {
    Text,
    Png,
}

impl ClipboardType {
    /// No UTF-8 text starts as a PNG does.
    pub fn of(data: &[u8]) -> Self {
        if data.starts_with(b"\x89PNG\r\n\x1a\n") { Self::Png } else { Self::Text }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClipboardQuery {
    #[serde(rename = "type")]
    pub kind: Option<ClipboardType>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileQuery {
    pub name: String,
}

#[derive(Serialize, Deserialize)]
pub struct ModeQuery {
    /// How long to wait for the guest to follow.
    pub wait: Option<f64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlugQuery {
    /// The monitor's mode, if not the one that it had last.
    pub size: Option<String>,
    pub wait: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct ModeAnswer {
    pub followed: bool,
    /// The size of what the head shows now.
    pub picture: Option<Size>,
}
