//! Taking a golden picture, the reference that a later `wait --match` compares the screen with.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::sleep;
use virtgpud_control::requests::Until;
use virtgpud_screen::{Image, is_opaque, png};

use crate::limits::GOLDEN_SETTLE;
use crate::view::{Miss, Reference, View};

/// What the file of a golden picture should hold.
pub enum Golden {
    /// The screen still matches the file, so that can stay as it is.
    Unchanged,
    /// A PNG to write.
    New(Vec<u8>),
}

impl View {
    /// Takes a picture that the screen still matches a moment later. `path` is the golden picture's
    /// file, which need not exist, and is not written here.
    pub async fn take_golden(
        &self,
        path: &Path,
        timeout: Duration,
    ) -> Result<Result<Golden, Miss>> {
        let old_file = if path.exists() { Some(Reference::read(path)?.png) } else { None };
        let unusable = || format!("{} is not a usable PNG; remove it first", path.display());
        let old_picture =
            old_file.as_deref().map(png::decode).transpose().with_context(unusable)?;
        let start = Instant::now();
        loop {
            let taken = self.take(old_picture.as_ref()).await?;
            sleep(GOLDEN_SETTLE).await;
            let outcome = match taken {
                Ok(new_file) => self.confirm(new_file, old_file.as_deref()).await?,
                Err(miss) => Err(miss),
            };
            if outcome.is_ok() || start.elapsed() >= timeout {
                return Ok(outcome);
            }
        }
    }

    /// Checks that the screen still matches `new_file`, and whether it matches `old_file` as well.
    async fn confirm(
        &self,
        new_file: Vec<u8>,
        old_file: Option<&[u8]>,
    ) -> Result<Result<Golden, Miss>> {
        let compare = async |png: &[u8]| self.wait(Until::Match, None, png, Duration::ZERO).await;
        if let Err(miss) = compare(&new_file).await? {
            return Ok(Err(Miss { reason: format!("it kept changing; {}", miss.reason), ..miss }));
        }
        match old_file {
            Some(old_file) if compare(old_file).await?.is_ok() => Ok(Ok(Golden::Unchanged)),
            _ => Ok(Ok(Golden::New(new_file))),
        }
    }

    /// A PNG of the region, or of the whole screen if `old` shows all of that. The pixels that are
    /// transparent in `old`, and so ignored, stay transparent.
    async fn take(&self, old: Option<&Image>) -> Result<Result<Vec<u8>, Miss>> {
        let screen = match self.screenshot().await? {
            Ok(file) => png::decode(&file)?,
            Err(miss) => return Ok(Err(miss)),
        };
        let was_whole_screen = old.is_some_and(|old| old.size == screen.size);
        let region = if was_whole_screen { None } else { self.region };
        let mut new = match screen.cut(region) {
            Ok(new) => new,
            Err(reason) => return Ok(Err(Miss::because(reason))),
        };
        if let Some(old) = old
            && old.size == new.size
        {
            for (new_pixel, &old_pixel) in new.pixels.iter_mut().zip(&old.pixels) {
                if !is_opaque(old_pixel) {
                    *new_pixel = old_pixel;
                }
            }
        }
        Ok(Ok(png::encode_with_alpha(&new)?))
    }
}
