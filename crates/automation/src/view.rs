//! A part of a VM's screen, and the searches and waits that scripts make on it.
//!
//! Looking has two ways to fail. The outer `Result` is for errors, such as a backend that has gone.
//! The inner one is for a [`Miss`]: the screen does not show what was wanted, but may do so later.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail};
use axum::http::Method;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::sleep;
use virtgpud_base::files::read_bytes;
use virtgpud_control::limits::MAX_REFERENCE_BYTES;
use virtgpud_control::requests::{FindAnswer, FindQuery, Found, Until, WaitAnswer, WaitQuery};
use virtgpud_control::{ApiError, Client, ErrorCode, STALE, head_route};
use virtgpud_screen::{Rect, png};

use crate::limits::{MAX_READINGS, TEXT_POLL};
use crate::ocr::{self, Phrase, Tesseract};

/// What a script looks at, and how exactly a picture must match there.
pub struct View {
    pub client: Client,
    pub head: usize,
    /// `None` is the whole screen.
    pub region: Option<Rect>,
    /// How far each of red, green and blue may be off, out of 255.
    pub tolerance: u8,
    /// How many pixels may be further off than that.
    pub max_pixels: u64,
}

/// A PNG file of the user's, to compare the screen with.
pub struct Reference {
    path: PathBuf,
    pub png: Vec<u8>,
}

impl Reference {
    pub fn read(path: &Path) -> Result<Self> {
        let png = read_bytes(path, MAX_REFERENCE_BYTES)
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { path: path.into(), png })
    }
}

/// What to look for.
pub enum Sought<'a> {
    Picture(Reference),
    Text {
        phrase: &'a Phrase,
        tesseract: Tesseract<'a>,
        /// It is an error if the text stands in several places that are equally good.
        must_be_unique: bool,
    },
}

/// Why the screen is not as wanted.
#[derive(Default)]
pub struct Miss {
    pub reason: String,
    /// A PNG of the screen.
    pub actual: Option<Vec<u8>>,
    /// A PNG that marks the pixels that differ.
    pub diff: Option<Vec<u8>>,
}

impl Miss {
    pub(crate) fn because(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), ..Self::default() }
    }

    /// The error of a wait that has ended with this miss. The Python package knows it by its first
    /// words, since every failure of a command has the exit status 1.
    pub fn into_timeout(self, timeout: Duration) -> Error {
        anyhow!("timed out after {timeout:?}: {}", self.reason)
    }
}

impl View {
    /// Looks once.
    pub async fn find(&self, sought: &Sought<'_>) -> Result<Result<Found, Miss>> {
        match sought {
            Sought::Picture(reference) => self.find_picture(reference).await,
            Sought::Text { phrase, tesseract, must_be_unique } => match self.screenshot().await? {
                Ok(png) => self.find_text(&png, phrase, tesseract, *must_be_unique).await,
                Err(miss) => Ok(Err(miss)),
            },
        }
    }

    /// Looks until `sought` is there, or `timeout` has passed.
    pub async fn wait_for(
        &self,
        sought: &Sought<'_>,
        timeout: Duration,
    ) -> Result<Result<Found, Miss>> {
        let (phrase, tesseract, must_be_unique) = match sought {
            Sought::Text { phrase, tesseract, must_be_unique } => {
                (phrase, tesseract, must_be_unique)
            }
            Sought::Picture(reference) => {
                let outcome = self.wait(Until::Image, None, &reference.png, timeout).await?;
                return Ok(outcome.and_then(|found| found.ok_or_else(Miss::default)));
            }
        };
        let read = async |png: Vec<u8>| {
            let outcome = self.find_text(&png, phrase, tesseract, *must_be_unique).await?;
            Ok(outcome.map_err(|miss| Miss { actual: Some(png), ..miss }))
        };
        self.read_until_found(read, timeout).await
    }

    /// Gives each new picture of the screen to `read`, until that finds something or `timeout` has passed.
    ///
    /// A reading that fails takes several times as long as one that succeeds. So a picture that has come to rest
    /// does not wait for the reading of an earlier one.
    async fn read_until_found(
        &self,
        read: impl AsyncFn(Vec<u8>) -> Result<Result<Found, Miss>>,
        timeout: Duration,
    ) -> Result<Result<Found, Miss>> {
        let start = Instant::now();
        let mut readings = FuturesUnordered::new();
        let (mut last_seen, mut last_read) = (Vec::new(), Vec::new());
        let mut last_miss = Miss::default();
        let mut has_last_picture = false;
        while !has_last_picture || !readings.is_empty() {
            if !has_last_picture && readings.len() < MAX_READINGS {
                // The clock is read first, so a screen that appears during a slow reading gets its turn.
                has_last_picture = start.elapsed() >= timeout;
                match self.screenshot().await? {
                    Ok(png) => {
                        let may_start = readings.is_empty() || png == last_seen || has_last_picture;
                        // Reading the same picture again would give the same result.
                        if may_start && png != last_read {
                            last_read = png.clone();
                            readings.push(read(png.clone()));
                        }
                        last_seen = png;
                    }
                    Err(miss) => {
                        last_miss = miss;
                        last_read.clear();
                    }
                }
            }
            tokio::select! {
                Some(outcome) = readings.next() => match outcome? {
                    Ok(found) => return Ok(Ok(found)),
                    Err(miss) if miss.actual.as_ref() == Some(&last_read) => last_miss = miss,
                    Err(_) => {}
                },
                () = sleep(TEXT_POLL) => {}
            }
        }
        Ok(Err(last_miss))
    }

    /// Has the backend wait for a condition. `duration` is for [`Until::Stable`], and `reference` is
    /// a PNG for the conditions that take one. Only [`Until::Image`] gives a place.
    pub async fn wait(
        &self,
        until: Until,
        duration: Option<Duration>,
        reference: &[u8],
        timeout: Duration,
    ) -> Result<Result<Option<Found>, Miss>> {
        let query = serde_urlencoded::to_string(WaitQuery {
            until,
            duration: duration.map(|duration| duration.as_secs_f64()),
            timeout: Some(timeout.as_secs_f64()),
            region: self.region.map(|region| region.to_string()),
            tolerance: self.tolerance,
            max_pixels: self.max_pixels,
        })?;
        let route = head_route(self.head, &format!("wait?{query}"));
        let answer = self.client.call(Method::POST, &route, reference.to_vec(), timeout).await?;
        let answer: WaitAnswer = serde_json::from_slice(&answer)?;
        if answer.met {
            return Ok(Ok(answer.found));
        }
        let decode = |png: Option<String>| png.map(|it| BASE64_STANDARD.decode(it)).transpose();
        Ok(Err(Miss {
            reason: answer.reason.unwrap_or_default(),
            actual: decode(answer.actual)?,
            diff: decode(answer.diff)?,
        }))
    }

    /// A PNG of the whole head. It is a miss if the head has no current picture just now.
    pub(crate) async fn screenshot(&self) -> Result<Result<Vec<u8>, Miss>> {
        const MAY_PASS: [ErrorCode; 2] = [ErrorCode::NoPicture, ErrorCode::StalePicture];
        match self.client.screenshot(self.head, false).await {
            Ok((png, false)) => Ok(Ok(png.into())),
            Ok((_, true)) => Ok(Err(Miss::because(STALE))),
            Err(error) => match error.downcast_ref::<ApiError>() {
                Some(refusal) if MAY_PASS.contains(&refusal.code) => {
                    Ok(Err(Miss::because(&refusal.message)))
                }
                _ => Err(error),
            },
        }
    }

    async fn find_picture(&self, reference: &Reference) -> Result<Result<Found, Miss>> {
        let query = serde_urlencoded::to_string(FindQuery {
            region: self.region.map(|region| region.to_string()),
            tolerance: self.tolerance,
            max_pixels: self.max_pixels,
        })?;
        let route = head_route(self.head, &format!("find?{query}"));
        let png = reference.png.clone();
        let answer = self.client.call(Method::POST, &route, png, Duration::ZERO).await?;
        let answer: FindAnswer = serde_json::from_slice(&answer)?;
        let absent = || Miss::because(format!("{} is not on the screen", reference.path.display()));
        Ok(answer.found.ok_or_else(absent))
    }

    async fn find_text(
        &self,
        screenshot: &[u8],
        phrase: &Phrase,
        tesseract: &Tesseract<'_>,
        must_be_unique: bool,
    ) -> Result<Result<Found, Miss>> {
        let picture = match png::decode(screenshot)?.cut(self.region) {
            Ok(picture) => picture,
            Err(reason) => return Ok(Err(Miss::because(reason))),
        };
        let places = match ocr::find(&picture, phrase, tesseract).await? {
            Ok(places) => places,
            Err(reason) => return Ok(Err(Miss::because(reason))),
        };
        let corner = self.region.unwrap_or_default();
        let on_screen =
            |at: Rect| Found::from(Rect { x: corner.x + at.x, y: corner.y + at.y, ..at });
        let found: Vec<_> = places.into_iter().map(on_screen).collect();
        if must_be_unique && found.len() > 1 {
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
