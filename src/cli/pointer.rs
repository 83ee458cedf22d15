//! `virtgpud click`, `move`, `drag` and `scroll`. Each returns once the guest has taken its events.

use std::ffi::OsStr;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Arg, Command, ValueEnum};
use virtgpud_config::file::Mistake;
use virtgpud_config::values;
use virtgpud_control::limits::DEFAULT_WAIT;
use virtgpud_control::requests;
use virtgpud_control::requests::{Button, Direction, Point};

use super::HeadTarget;
use super::look::LookFlags;

const CLICK_EXAMPLES: &str = "\
Examples:
  virtgpud click 640 400
  virtgpud click --text 'Save as'
  virtgpud click --image icon.png --count 2";

/// Click on a pixel, a text or a picture
#[derive(clap::Args)]
#[command(after_help = CLICK_EXAMPLES)]
pub struct Click {
    /// Which button
    #[arg(long, default_value = "left", ignore_case = true, value_parser = ButtonParser)]
    button: Button,
    /// How many clicks
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u8).try_map(requests::Click::check_count))]
    count: u8,
    /// How long to wait for the text or the picture [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = values::duration, conflicts_with = "x")]
    timeout: Option<Duration>,
    /// Pixels from the left
    #[arg(requires = "y", conflicts_with_all = ["image", "text", "region"])]
    x: Option<u32>,
    /// Pixels from the top
    y: Option<u32>,
    #[command(flatten)]
    target: HeadTarget,
    #[command(flatten)]
    look: LookFlags,
}

impl Click {
    pub async fn run(mut self) -> Result<()> {
        // A click on a guess could do anything.
        self.look.unique = true;
        let (x, y) = match (self.x.zip(self.y), self.look.sought()?) {
            (Some(pixel), _) => pixel,
            (None, Some(sought)) => {
                let timeout = self.timeout.unwrap_or(DEFAULT_WAIT);
                let view = self.look.view(self.target.vm.client()?, self.target.head);
                let outcome = view.wait_for(&sought, timeout).await?;
                let found = outcome.map_err(|miss| miss.into_timeout(timeout))?;
                (found.x, found.y)
            }
            (None, None) => {
                bail!(Mistake("say where to click, with X Y, --text or --image".into()))
            }
        };
        let click = requests::Click { x, y, button: self.button, count: Some(self.count) };
        self.target.post("click", &click).await
    }
}

/// Parses the button of `click`. For the wheel, its error points to `scroll`.
#[derive(Clone)]
struct ButtonParser;

impl TypedValueParser for ButtonParser {
    type Value = Button;

    fn parse_ref(
        &self,
        command: &Command,
        arg: Option<&Arg>,
        value: &OsStr,
    ) -> Result<Button, clap::Error> {
        requests::Click::check_not_wheel(&value.to_string_lossy())
            .map_err(|hint| command.clone().error(ErrorKind::InvalidValue, hint))?;
        EnumValueParser::new().parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(Button::value_variants().iter().filter_map(Button::to_possible_value)))
    }
}

/// Move the pointer to a pixel
#[derive(clap::Args)]
pub struct Move {
    #[command(flatten)]
    target: HeadTarget,
    /// Pixels from the left
    x: u32,
    /// Pixels from the top
    y: u32,
}

impl Move {
    pub async fn run(self) -> Result<()> {
        self.target.post("move", &Point { x: self.x, y: self.y }).await
    }
}

/// Press a button at one pixel, move to another, and let go
#[derive(clap::Args)]
#[command(after_help = "Example:\n  virtgpud drag $(virtgpud find --image knob.png) 900 400")]
pub struct Drag {
    #[command(flatten)]
    target: HeadTarget,
    /// Which button
    #[arg(long, default_value = "left", ignore_case = true)]
    button: Button,
    /// How long the move takes [default: 400ms]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    duration: Option<Duration>,
    /// Where it starts, in pixels from the left
    x1: u32,
    /// Where it starts, in pixels from the top
    y1: u32,
    /// Where it ends, in pixels from the left
    x2: u32,
    /// Where it ends, in pixels from the top
    y2: u32,
}

impl Drag {
    pub async fn run(self) -> Result<()> {
        let drag = requests::Drag {
            from: Point { x: self.x1, y: self.y1 },
            to: Point { x: self.x2, y: self.y2 },
            button: self.button,
            duration: self.duration.map(|duration| duration.as_secs_f64()),
        };
        self.target.post("drag", &drag).await
    }
}

/// Turn the wheel
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  virtgpud scroll down 3\n  virtgpud scroll up --at 640 400")]
pub struct Scroll {
    #[command(flatten)]
    target: HeadTarget,
    /// Move the pointer to this pixel first
    #[arg(long, num_args = 2, value_names = ["X", "Y"], action = clap::ArgAction::Set)]
    at: Vec<u32>,
    /// Which way
    #[arg(ignore_case = true)]
    direction: Direction,
    /// How many notches
    #[arg(default_value_t = 1)]
    count: u8,
}

impl Scroll {
    pub async fn run(self) -> Result<()> {
        let at = self.at.first_chunk().map(|&[x, y]| Point { x, y });
        let scroll = requests::Scroll { direction: self.direction, count: Some(self.count), at };
        self.target.post("scroll", &scroll).await
    }
}
