//! The options that `find`, `wait` and `click` share: what to look for, and where.

use std::path::PathBuf;

use anyhow::Result;
use virtgpud_automation::ocr::{Phrase, Tesseract};
use virtgpud_automation::{Reference, Sought, View};
use virtgpud_control::Client;
use virtgpud_sandbox::Mode;
use virtgpud_screen::Rect;

#[derive(clap::Args)]
#[command(next_help_heading = "Looking at the screen")]
pub struct LookFlags {
    /// Look for this text: whole words on one line, in any letter case; Tesseract reads the screen
    #[arg(long, allow_hyphen_values = true)]
    text: Option<Phrase>,
    /// Look for this PNG of a part of the screen; transparent pixels are ignored
    #[arg(long, value_name = "FILE", conflicts_with = "text")]
    pub image: Option<PathBuf>,
    /// Look only at this part of the screen
    #[arg(long, value_name = "X,Y,W,H")]
    region: Option<Rect>,
    /// How far each of a pixel's red, green and blue may be off, out of 255
    #[arg(long, value_name = "N", default_value_t = 0)]
    tolerance: u8,
    /// How many pixels may be further off than --tolerance
    #[arg(long, value_name = "N", default_value_t = 0)]
    max_pixels: u64,
    /// The language of the text, as Tesseract names it, such as deu or eng+fra
    #[arg(long, value_name = "NAME", default_value = "eng")]
    language: String,
    /// Fail if the text stands in several places that are equally good, as `click` always does
    #[arg(long, requires = "text")]
    pub unique: bool,
    /// How Tesseract is confined
    #[arg(long, value_name = "MODE", default_value = "best-effort", ignore_case = true)]
    sandbox: Mode,
}

impl LookFlags {
    pub fn view(&self, client: Client, head: usize) -> View {
        let Self { region, tolerance, max_pixels, .. } = *self;
        View { client, head, region, tolerance, max_pixels }
    }

    /// The text or the picture that the user has asked for, if any.
    pub fn sought(&self) -> Result<Option<Sought<'_>>> {
        if let Some(path) = &self.image {
            return Ok(Some(Sought::Picture(Reference::read(path)?)));
        }
        Ok(self.text.as_ref().map(|phrase| Sought::Text {
            phrase,
            tesseract: Tesseract { language: &self.language, sandbox: self.sandbox },
            must_be_unique: self.unique,
        }))
    }
}
