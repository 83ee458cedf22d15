//! The parameters and answers of the API, shared by its server and its client. Times are seconds.

use serde::de::{Error, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::{IntoParams, ToSchema};
use virtgpud_screen::{Rect, Size};

use crate::RendererInfo;
use crate::schemas::SizeSchema;

/// The form in which a recording is streamed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// A fragmented MP4.
    #[default]
    Mp4,
    /// One PNG after another, for every flush.
    Frames,
    /// One PNG at the end: the last picture that was not empty. Nothing, if all were.
    Last,
}

/// The query of `screenshot`.
#[derive(Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields, default)]
#[into_params(parameter_in = Query)]
pub struct ScreenshotQuery {
    /// Draw the pointer in.
    #[param(example = true)]
    pub cursor: bool,
}

/// The condition that a wait is for.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Until {
    /// The screen matches the reference picture.
    Match,
    /// The reference picture is somewhere on the screen.
    Image,
    /// The screen has not changed for a given duration.
    Stable,
    /// The screen differs from what it was at the start.
    Change,
}

/// The query of `wait`.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    #[param(inline, example = "stable")]
    pub until: Until,
    /// For `stable`: how long the picture must stay the same.
    #[param(example = 0.1)]
    pub duration: Option<f64>,
    /// How long to wait at most.
    #[param(default = 30, example = 5)]
    pub timeout: Option<f64>,
    /// Look only here: X,Y,W,H or WxH+X+Y.
    #[param(example = "0,0,64,64")]
    pub region: Option<String>,
    /// How far each colour channel may be off.
    #[serde(default)]
    #[param(maximum = 255, example = 2)]
    pub tolerance: u8,
    /// How many pixels may be further off.
    #[serde(default)]
    #[param(example = 10)]
    pub max_pixels: u64,
}

/// The outcome of a wait.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct WaitAnswer {
    /// Whether the condition was met before the timeout.
    pub met: bool,
    /// After a timeout: how far off the screen was.
    pub reason: Option<String>,
    /// After a timeout: how many pixels differed in the last comparison.
    pub differing_pixels: Option<u64>,
    /// After a timeout: a PNG of the screen, in base64.
    pub actual: Option<String>,
    /// After a timeout: a PNG with the differing pixels in red, in base64.
    pub diff: Option<String>,
    /// For `image`: where the picture is.
    pub found: Option<Found>,
}

/// The query of `find`.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FindQuery {
    /// Look only here: X,Y,W,H or WxH+X+Y.
    #[param(example = "0,0,64,64")]
    pub region: Option<String>,
    /// How far each colour channel may be off.
    #[serde(default)]
    #[param(maximum = 255, example = 2)]
    pub tolerance: u8,
    /// How many pixels may be further off.
    #[serde(default)]
    #[param(example = 10)]
    pub max_pixels: u64,
}

/// The outcome of a search for a picture.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct FindAnswer {
    /// The first match from the top left, if there is one.
    pub found: Option<Found>,
}

/// A match on the screen: its centre, and its size.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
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

/// The query that starts a recording.
#[derive(Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields, default)]
#[into_params(parameter_in = Query)]
pub struct RecordQuery {
    /// `mp4`: fragmented MP4, with an Opus track if there is a sound card. `frames`: a PNG for every
    /// flush, one after another. `last`: at the end, one PNG of the last picture that was not empty.
    #[param(inline, default = "mp4", example = "frames")]
    pub format: Format,
    /// Draw the pointer in.
    #[param(example = true)]
    pub cursor: bool,
    /// How long to record. Without it, the recording runs until it is stopped.
    #[param(example = 0.1)]
    pub duration: Option<f64>,
    /// For `mp4`: WxH of the video.
    #[param(example = "640x480")]
    pub size: Option<String>,
    /// For `last`: a picture of this colour, RRGGBB, is empty, even with something up to 64x64 on it.
    #[param(example = "000000")]
    pub background: Option<String>,
}

/// Keys to press and release.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Keys {
    /// Chords such as `ctrl+c`, pressed one after another.
    pub keys: Vec<String>,
    /// How long each chord is held.
    pub hold: Option<f64>,
}

/// A text to type.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Text {
    pub text: String,
    /// The pause after each character.
    pub delay: Option<f64>,
}

/// A button of the pointer.
#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Button {
    #[default]
    Left,
    Middle,
    Right,
    Back,
    Forward,
}

/// Clicks on a pixel.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Click {
    pub x: u32,
    pub y: u32,
    #[serde(default, deserialize_with = "Click::deserialize_button")]
    #[schema(default = "left")]
    pub button: Button,
    /// How many clicks.
    #[schema(default = 1, minimum = 1, maximum = 255)]
    pub count: Option<u8>,
}

impl Click {
    /// Refuses a count of 0, with a message that names the command to use instead.
    pub fn check_count(count: u8) -> Result<u8, &'static str> {
        if count == 0 {
            return Err("a count is at least 1; to only move the pointer, use `move`");
        }
        Ok(count)
    }

    /// Refuses a button's name such as `wheel-up`, with a message that names the command to use instead.
    pub fn check_not_wheel(button: &str) -> Result<(), &'static str> {
        if button.to_ascii_lowercase().starts_with("wheel") {
            return Err("the wheel is not a button; to turn it, use `scroll`");
        }
        Ok(())
    }

    fn deserialize_button<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Button, D::Error> {
        let name = String::deserialize(deserializer)?;
        Self::check_not_wheel(&name).map_err(D::Error::custom)?;
        Button::deserialize(name.into_deserializer())
    }
}

/// A pixel of a head, counted from its top left.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Point {
    pub x: u32,
    pub y: u32,
}

/// A move of the pointer with a button held down.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Drag {
    pub from: Point,
    pub to: Point,
    #[serde(default)]
    #[schema(default = "left")]
    pub button: Button,
    /// How long the move takes.
    #[schema(default = 0.4)]
    pub duration: Option<f64>,
}

/// A direction in which the wheel turns.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Up,
    Down,
    Left,
    Right,
}

/// A turn of the wheel.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Scroll {
    pub direction: Direction,
    /// How many notches.
    #[schema(default = 1, maximum = 255)]
    pub count: Option<u8>,
    /// Where to move the pointer first. Without it, the pointer stays where it is.
    pub at: Option<Point>,
}

/// Keys and buttons to hold down, or to release.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Held {
    pub keys: Vec<String>,
    pub buttons: Vec<Button>,
}

/// One of the machine's two power switches.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum PowerAction {
    /// Press the power button, which asks the guest to shut down
    Button,
    /// Reset the machine at once; the guest loses what it has not saved
    Reset,
}

/// A press of a power switch.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Power {
    pub action: PowerAction,
}

/// Where a VM is to render from now on. With neither field, it gets a new renderer in the same place.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Rebind {
    /// A host GPU, as `virtgpud gpus` names it.
    pub gpu: Option<String>,
    pub renderer: Option<RebindChoice>,
}

/// The kind of renderer that a VM is to have.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum RebindChoice {
    /// A host GPU that works and has room, else software
    Auto,
    /// A host GPU that works and has room
    Gpu,
    /// The CPU
    Software,
}

/// A move to another renderer that has worked.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct RebindAnswer {
    pub renderer: RendererInfo,
    /// How long the guest's 3D has stood still.
    pub pause_seconds: f64,
}

/// A kind of content that the clipboard carries.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ClipboardType {
    Text,
    Png,
}

impl ClipboardType {
    /// Tells a PNG from a text by the PNG signature, with which no UTF-8 text can start.
    pub fn of(data: &[u8]) -> Self {
        const PNG_SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";
        if data.starts_with(PNG_SIGNATURE) { Self::Png } else { Self::Text }
    }
}

/// The query that reads the clipboard.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ClipboardQuery {
    /// The kind of content to fetch. Without it, text if there is any.
    #[serde(rename = "type")]
    #[param(inline, example = "text")]
    pub kind: Option<ClipboardType>,
}

/// The query that delivers a file.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FileQuery {
    /// The file's name in the guest, without a folder.
    #[param(example = "notes.txt")]
    pub name: String,
}

/// The query of `mode` and of `unplug`.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ModeQuery {
    /// How long to wait for the guest to apply the change. Without it, the answer comes at once.
    #[param(example = 0.1)]
    pub wait: Option<f64>,
}

/// The query of `plug`.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PlugQuery {
    /// The monitor's mode as WxH, if not the one that it had last.
    #[param(example = "1024x768")]
    pub size: Option<String>,
    /// How long to wait for the guest to turn the head on. Without it, the answer comes at once.
    #[param(example = 0.1)]
    pub wait: Option<f64>,
}

/// The outcome of waiting for the guest to apply a change of monitor.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ModeAnswer {
    /// Whether the guest has applied it. The agent may have rounded the width down to a multiple of 8.
    pub followed: bool,
    /// The size of what the head shows now.
    #[schema(value_type = Option<SizeSchema>)]
    pub picture: Option<Size>,
}
