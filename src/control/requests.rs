//! The parameters and answers of the API, shared by its server and its client. Times are seconds.

use serde::{Deserialize, Serialize};

use crate::screen::Size;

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
pub struct ModeAnswer {
    pub followed: bool,
    /// The size of what the head shows now.
    pub picture: Option<Size>,
}
