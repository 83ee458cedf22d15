//! Sending the guest's small answers to input, such as a typed letter, over the page's session.
//!
//! A head's own connection may be busy with a video, and each packet that it loses holds up all behind it. The session
//! carries next to nothing, so a *preview* on it arrives in one trip. The page shows a preview only until the
//! head's connection has caught up. That connection still gets every pixel, so a preview may be left out at any time.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::try_join_all;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until, timeout_at};
use virtgpud_screen::{Frame, Image, Rect, Screen, png};
use virtgpud_viewer::{Event, Patch};

use crate::limits::{MAX_PREVIEW_PATCHES, PREVIEW_BURST, PREVIEW_BYTES_A_SECOND, PREVIEW_WINDOW};
use crate::screens::{Need, Screens};
use crate::stream::MOTION_AREA;

/// A small change within so many pixels of a large one is taken for a part of that.
const MOTION_MARGIN: u32 = 16;
/// About what a patch takes on the wire, beside its picture.
const PATCH_OVERHEAD_BYTES: usize = 128;

/// Sends `page` the previews of every head. `last_input` is when the page has last asked for anything.
pub async fn send(
    screens: &Arc<Screens>,
    last_input: watch::Receiver<Instant>,
    page: &mpsc::Sender<Event>,
) -> Result<()> {
    let of_head = |head| {
        let last_input = last_input.clone();
        Previews { screens, head, page, last_input, paid_until: None }.run()
    };
    try_join_all((0..screens.count()).map(of_head)).await?;
    Ok(())
}

/// The previews of one head, for one page.
struct Previews<'a> {
    screens: &'a Arc<Screens>,
    head: usize,
    page: &'a mpsc::Sender<Event>,
    last_input: watch::Receiver<Instant>,
    /// When the previews so far will have been paid for, at [`PREVIEW_BYTES_A_SECOND`].
    paid_until: Option<Instant>,
}

impl Previews<'_> {
    async fn run(mut self) -> Result<()> {
        loop {
            self.last_input.changed().await?;
            if self.screens.is_watched(self.head) {
                self.follow_changes().await?;
            }
        }
    }

    /// Sends a preview of each change, until there has been no input for a while.
    async fn follow_changes(&mut self) -> Result<()> {
        let mut changes = self.screens.subscribe_with(self.head, Need::Any);
        let mut earlier = self.screens.screen(self.head);
        loop {
            let deadline = *self.last_input.borrow_and_update() + PREVIEW_WINDOW;
            if deadline <= Instant::now() {
                return Ok(());
            }
            let is_newer = |screen: &Screen| screen.serial != earlier.serial;
            let Ok(screen) = timeout_at(deadline, changes.wait_for(is_newer)).await else {
                continue;
            };
            let frames = earlier.frame.zip(screen.frame.clone());
            let serial = screen.serial;
            earlier = screen;
            if let Some((old, new)) = frames {
                // The threads for updates may all be busy with the video.
                let patches = spawn_blocking(move || patches(&old, &new)).await??;
                self.send(serial, patches).await?;
            }
        }
    }

    /// Sends one preview, and then waits if the previews have used more than their share of the link.
    async fn send(&mut self, serial: u64, patches: Vec<Patch>) -> Result<()> {
        if patches.is_empty() {
            return Ok(());
        }
        let bytes: usize = patches.iter().map(|patch| patch.png.len() + PATCH_OVERHEAD_BYTES).sum();
        self.page.send(Event::Preview { head: self.head, serial, patches }).await?;
        let cost = Duration::from_secs_f64(bytes as f64 / PREVIEW_BYTES_A_SECOND);
        let now = Instant::now();
        let paid_until = self.paid_until.unwrap_or(now).max(now) + cost;
        self.paid_until = Some(paid_until);
        if paid_until > now + PREVIEW_BURST {
            sleep_until(paid_until - PREVIEW_BURST).await;
        }
        Ok(())
    }
}

/// What `new` has in each of its small changes.
fn patches(old: &Frame, new: &Frame) -> io::Result<Vec<Patch>> {
    let patch = |rect: Rect| {
        let mut image = Image { size: rect.size(), pixels: Vec::new() };
        new.read(rect, &mut image.pixels);
        Ok(Patch { x: rect.x, y: rect.y, png: BASE64_STANDARD.encode(png::encode(&image)?) })
    };
    small_changes(new.changes_since(old)).into_iter().map(patch).collect()
}

/// Those of `changes` that are small and stand apart. If there are many, they are a motion too, and none is returned.
fn small_changes(changes: Vec<Rect>) -> Vec<Rect> {
    let (large, mut small): (Vec<_>, Vec<_>) =
        changes.into_iter().partition(|rect| rect.area() >= MOTION_AREA);
    small.retain(|rect| {
        let around = rect.widened(MOTION_MARGIN);
        large.iter().all(|motion| motion.intersection(around).is_none())
    });
    if small.len() > MAX_PREVIEW_PATCHES { Vec::new() } else { small }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_letter_is_previewed_but_neither_the_fringe_of_a_video_nor_a_swarm() {
        let video = Rect::new(100, 100, 640, 360);
        let fringe = Rect::new(300, 464, 20, 4);
        let letter = Rect::new(4, 600, 8, 16);
        assert_eq!(small_changes(vec![video, fringe, letter]), [letter]);
        let swarm = (0..=MAX_PREVIEW_PATCHES as u32).map(|row| Rect::new(0, 128 * row, 4, 4));
        assert_eq!(small_changes(swarm.collect()), []);
    }
}
