//! Writing the golden picture of `wait --match`.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::sleep;
use virtgpud_control::requests::Until;
use virtgpud_launch::note;
use virtgpud_screen::{Image, is_opaque, png};

use super::look::{Look, Miss, read_reference};
use crate::cli::limits::GOLDEN_SETTLE;

/// Writes a picture that the screen still matches a moment after it was taken.
pub async fn update(look: &Look, path: &Path, patience: Duration) -> Result<Result<(), Miss>> {
    let old = path.exists().then(|| read_reference(path)).transpose()?;
    let unusable = || format!("{} is not a usable PNG; remove it first", path.display());
    let old_picture = old.as_deref().map(png::decode).transpose().with_context(unusable)?;
    let matches =
        async |file: &[u8]| look.wait(Until::Match, None, file.into(), Duration::ZERO).await;
    let start = Instant::now();
    loop {
        let taken = take(look, old_picture.as_ref()).await?;
        sleep(GOLDEN_SETTLE).await;
        let miss = match taken {
            Ok(new) => match (matches(&new).await?, &old) {
                (Ok(_), Some(old)) if matches(old).await?.is_ok() => return Ok(Ok(())),
                (Ok(_), _) => return write(path, &new).map(Ok),
                (Err(miss), _) => {
                    Miss { reason: format!("it kept changing; {}", miss.reason), ..miss }
                }
            },
            Err(reason) => Miss { reason, ..Miss::default() },
        };
        if start.elapsed() >= patience {
            return Ok(Err(miss));
        }
    }
}

/// A PNG of the region, or of the whole screen if `old` is one. What was transparent there stays so.
async fn take(look: &Look, old: Option<&Image>) -> Result<Result<Vec<u8>, String>> {
    let screen = look.screenshot().await?.map(|file| png::decode(&file));
    let screen = match screen {
        Ok(screen) => screen?,
        Err(reason) => return Ok(Err(reason)),
    };
    let region = look.region.filter(|_| old.is_none_or(|old| old.size != screen.size));
    let mut new = match screen.cut(region) {
        Ok(new) => new,
        Err(reason) => return Ok(Err(reason)),
    };
    if let Some(old) = old.filter(|old| old.size == new.size) {
        let ignored = new.pixels.iter_mut().zip(&old.pixels).filter(|(_, old)| !is_opaque(**old));
        ignored.for_each(|(new, old)| *new = *old);
    }
    Ok(Ok(png::encode_with_alpha(&new)?))
}

fn write(path: &Path, file: &[u8]) -> Result<()> {
    let destination = super::destination(path);
    destination.make_parent()?;
    destination.write(file)?;
    note(format_args!("wrote {}", path.display()));
    Ok(())
}
