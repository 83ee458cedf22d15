//! Looking at the screen, for `find`, `wait` and `click`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail};
use axum::http::Method;
use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::time::sleep;
use virtgpud_automation::ocr;
use virtgpud_automation::ocr::{Phrase, Tesseract};
use virtgpud_control::limits::MAX_REFERENCE_BYTES;
use virtgpud_control::requests::{FindAnswer, FindQuery, Found, Until, WaitAnswer, WaitQuery};
use virtgpud_control::{ApiError, ErrorCode, STALE};
use virtgpud_sandbox::Mode;
use virtgpud_screen::{Rect, png};

use super::HeadTarget;
use crate::cli::limits::TEXT_POLL;

#[derive(clap::Args)]
pub struct Look {
    #[command(flatten)]
    pub target: HeadTarget,
    /// Look only at this part of the screen
    #[arg(long, value_name = "X,Y,W,H")]
    pub region: Option<Rect>,
    /// How far each of red, green and blue may be off, out of 255
    #[arg(long, value_name = "N", default_value_t = 0)]
    tolerance: u8,
    /// How many pixels may be further off than that
    #[arg(long, value_name = "N", default_value_t = 0)]
    max_pixels: u64,
}

#[derive(clap::Args)]
pub struct Sought {
    /// A PNG of a part of the screen; transparent pixels are ignored
    #[arg(long, value_name = "FILE", conflicts_with = "text")]
    pub image: Option<PathBuf>,
    /// Whole words on one line, in any letter case; Tesseract reads the screen
    #[arg(long, allow_hyphen_values = true)]
    text: Option<Phrase>,
    /// The language of the text, as Tesseract names it, such as deu or eng+fra
    #[arg(long, value_name = "NAME", default_value = "eng")]
    language: String,
    /// Fail if the text stands in several places that are equally good, as `click` does
    #[arg(long, requires = "text")]
    pub unique: bool,
    /// How Tesseract is confined
    #[arg(long, value_name = "MODE", default_value = "best-effort", ignore_case = true)]
    sandbox: Mode,
}

impl Sought {
    pub fn is_given(&self) -> bool {
        self.image.is_some() || self.text.is_some()
    }
}

/// Why a wait has timed out, with PNGs of the screen and of how it differs.
#[derive(Default)]
pub struct Miss {
    pub reason: String,
    pub actual: Option<Vec<u8>>,
    pub diff: Option<Vec<u8>>,
}

impl Miss {
    pub fn into_error(self, patience: Duration) -> Error {
        anyhow!("timed out after {patience:?}: {}", self.reason)
    }
}

pub fn read_reference(path: &Path) -> Result<Vec<u8>> {
    virtgpud_base::files::read_bytes(path, MAX_REFERENCE_BYTES)
        .with_context(|| format!("cannot read {}", path.display()))
}

impl Look {
    /// Looks once. Gives the reason if it is not there.
    pub async fn find(&self, sought: &Sought) -> Result<Result<Found, String>> {
        let Some(path) = &sought.image else {
            return self.read(&self.screenshot().await?.map_err(Error::msg)?, sought).await;
        };
        let query = serde_urlencoded::to_string(FindQuery {
            region: self.region.map(|region| region.to_string()),
            tolerance: self.tolerance,
            max_pixels: self.max_pixels,
        })?;
        let (client, route) = self.target.route(&format!("find?{query}"));
        let answer =
            client.call(Method::POST, &route, read_reference(path)?, Duration::ZERO).await?;
        let found = serde_json::from_slice::<FindAnswer>(&answer)?.found;
        Ok(found.ok_or_else(|| format!("{} is not on the screen", path.display())))
    }

    pub async fn wait_for(
        &self,
        sought: &Sought,
        patience: Duration,
    ) -> Result<Result<Found, Miss>> {
        if let Some(path) = &sought.image {
            let found = self.wait(Until::Image, None, read_reference(path)?, patience).await?;
            return Ok(found.and_then(|found| found.ok_or_else(Miss::default)));
        }
        let (start, mut miss) = (Instant::now(), Miss::default());
        loop {
            // A screen that appears while the last one is read still gets its turn.
            let is_last = start.elapsed() >= patience;
            match self.screenshot().await? {
                Ok(file) if miss.actual.as_ref() == Some(&file) => {}
                Ok(file) => match self.read(&file, sought).await? {
                    Ok(found) => return Ok(Ok(found)),
                    Err(reason) => miss = Miss { reason, actual: Some(file), diff: None },
                },
                Err(reason) => miss = Miss { reason, ..Miss::default() },
            }
            if is_last {
                return Ok(Err(miss));
            }
            sleep(TEXT_POLL).await;
        }
    }

    /// Has the backend wait. `reference` is a PNG, for the conditions that take one.
    pub async fn wait(
        &self,
        until: Until,
        duration: Option<Duration>,
        reference: Vec<u8>,
        patience: Duration,
    ) -> Result<Result<Option<Found>, Miss>> {
        let query = serde_urlencoded::to_string(WaitQuery {
            until,
            duration: duration.map(|duration| duration.as_secs_f64()),
            timeout: Some(patience.as_secs_f64()),
            region: self.region.map(|region| region.to_string()),
            tolerance: self.tolerance,
            max_pixels: self.max_pixels,
        })?;
        let (client, route) = self.target.route(&format!("wait?{query}"));
        let answer = client.call(Method::POST, &route, reference, patience).await?;
        let WaitAnswer { met, reason, actual, diff, found, .. } = serde_json::from_slice(&answer)?;
        let decode = |file: Option<String>| file.map(|it| BASE64_STANDARD.decode(it)).transpose();
        let miss = Miss {
            reason: reason.unwrap_or_default(),
            actual: decode(actual)?,
            diff: decode(diff)?,
        };
        Ok(if met { Ok(found) } else { Err(miss) })
    }

    /// A PNG, or why the head has no current picture just now.
    pub async fn screenshot(&self) -> Result<Result<Vec<u8>, String>> {
        const MAY_PASS: [ErrorCode; 2] = [ErrorCode::NoPicture, ErrorCode::StalePicture];
        let HeadTarget { target, head } = &self.target;
        match target.client().screenshot(*head, false).await.map_err(Error::downcast::<ApiError>) {
            Ok((_, true)) => Ok(Err(STALE.into())),
            Ok((file, false)) => Ok(Ok(file.into())),
            Err(Ok(refusal)) if MAY_PASS.contains(&refusal.code) => Ok(Err(refusal.message)),
            Err(error) => Err(error.map_or_else(|other| other, Error::from)),
        }
    }

    async fn read(&self, screenshot: &[u8], sought: &Sought) -> Result<Result<Found, String>> {
        let phrase = sought.text.as_ref().context("there is nothing to look for")?;
        let picture = match png::decode(screenshot)?.cut(self.region) {
            Ok(picture) => picture,
            Err(reason) => return Ok(Err(reason)),
        };
        let Rect { x, y, .. } = self.region.unwrap_or_default();
        let reader = Tesseract { language: &sought.language, sandbox: sought.sandbox };
        let places = match ocr::find(&picture, phrase, &reader).await? {
            Ok(places) => places,
            Err(reason) => return Ok(Err(reason)),
        };
        let on_screen = |at: Rect| Found::from(Rect { x: x + at.x, y: y + at.y, ..at });
        let found: Vec<_> = places.into_iter().map(on_screen).collect();
        if sought.unique && found.len() > 1 {
            let centres: Vec<_> = found.iter().map(|at| format!("{} {}", at.x, at.y)).collect();
            bail!(
                "the text {phrase} stands in {} places, at {}; choose one with --region",
                found.len(),
                centres.join(", ")
            );
        }
        Ok(Ok(found[0]))
    }
}
