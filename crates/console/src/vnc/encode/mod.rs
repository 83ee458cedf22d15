//! Pixels to RFB rectangles.
//!
//! An update is cut into batches of rectangles. Several threads encode them at once, each with a
//! `Coder`, and they go out in order. So a large update is on its way while the rest is encoded, and
//! a stalled viewer holds little memory.

mod coder;
mod deflate;
#[cfg(feature = "jpeg")]
mod jpeg;
mod palette;
mod preferences;
mod shared;
mod tight;
#[cfg_attr(not(feature = "h264"), path = "no_video.rs")]
mod video;
mod zrle;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use tokio::task::JoinHandle;
use virtgpud_screen::{Frame, Rect};

use self::coder::{Coded, Coder};
use self::deflate::Streams;
pub use self::preferences::Preferences;
pub use self::shared::SharedJpegs;
use super::damage::Content;
use super::workers::Workers;
use crate::limits::{EXACT_BATCH_PIXELS, INLINE_PIXELS};

/// JPEG takes about this many times less time and memory than exact pixels do.
const JPEG_ADVANTAGE: usize = 4;

/// All that one viewer's decoders remember.
#[derive(Default)]
pub struct Encoder {
    /// In the order in which they have finished.
    coders: Vec<Coder>,
    streams: Streams,
    videos: video::Videos,
}

/// What all rectangles of an update have in common.
#[derive(Clone)]
pub struct Source {
    pub frame: Arc<Frame>,
    pub preferences: Preferences,
    /// `None` for a viewer that is alone.
    pub shared: Option<Arc<SharedJpegs>>,
}

/// An update that is being encoded.
pub struct Encoding<'a> {
    encoder: &'a mut Encoder,
    workers: &'a Workers,
    source: Source,
    waiting: VecDeque<(Rect, Content)>,
    running: VecDeque<JoinHandle<io::Result<Batch>>>,
    most_running: usize,
    cores: usize,
}

/// Rectangles that one thread encodes in a row. A stripe of video is alone in its batch.
struct Batch {
    coder: Coder,
    video: Option<video::Video>,
    pieces: Vec<(Rect, Content)>,
    coded: Vec<Coded>,
}

fn work_of(&(rect, content): &(Rect, Content)) -> usize {
    if content == Content::Moving { rect.area() / JPEG_ADVANTAGE } else { rect.area() }
}

impl Encoder {
    /// Starts on `pieces`, with up to `cores` of the `workers`.
    pub fn start<'a>(
        &'a mut self,
        source: Source,
        pieces: Vec<(Rect, Content)>,
        workers: &'a Workers,
        cores: usize,
    ) -> Encoding<'a> {
        // With more batches than cores, no core idles while the oldest batch is still at work.
        let most_running = if cores > 1 { 2 * cores } else { 1 };
        self.coders.drain(..self.coders.len().saturating_sub(most_running));
        let stripes = pieces.iter().filter(|(_, content)| *content == Content::Video);
        self.videos.set_stripes(stripes.map(|(rect, _)| *rect).collect());
        Encoding {
            encoder: self,
            workers,
            source,
            waiting: pieces.into(),
            running: VecDeque::new(),
            most_running,
            cores,
        }
    }
}

impl Encoding<'_> {
    pub fn is_finished(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    /// Appends the next rectangles to `out`, and returns those that went as JPEG.
    pub async fn next(&mut self, out: &mut Vec<u8>) -> io::Result<Vec<Rect>> {
        self.keep_busy();
        let Batch { coder, video, pieces, coded } = match self.running.pop_front() {
            Some(batch) => batch.await??,
            None => self.next_batch().encode(&self.source)?,
        };
        self.encoder.coders.push(coder);
        video.into_iter().for_each(|video| self.encoder.videos.put_back(video));
        self.keep_busy();
        coded.iter().for_each(|rect| rect.put(&mut self.encoder.streams, out));
        let jpegs = pieces.iter().zip(&coded).filter(|(_, coded)| coded.is_jpeg);
        Ok(jpegs.map(|((rect, _), _)| *rect).collect())
    }

    /// Hands batches to the workers, until what is left is so little that this thread can do it.
    fn keep_busy(&mut self) {
        let pixels = |pieces: &VecDeque<(Rect, _)>| {
            pieces.iter().map(|(rect, _)| rect.area()).sum::<usize>()
        };
        while self.running.len() < self.most_running && pixels(&self.waiting) > INLINE_PIXELS {
            let (batch, source) = (self.next_batch(), self.source.clone());
            self.running.push_back(self.workers.spawn(move || batch.encode(&source)));
        }
    }

    fn next_batch(&mut self) -> Batch {
        // Only the coder that has written last knows what the viewer's zlib streams end with.
        let mut coder = self.encoder.coders.pop().unwrap_or_default();
        if !self.running.is_empty() {
            // By the time that the viewer gets this batch, another coder's will lie in between.
            coder.forget();
        }
        let (mut pieces, mut work, mut video) = (Vec::new(), 0, None);
        if let Some(&(stripe, Content::Video)) = self.waiting.front() {
            pieces.extend(self.waiting.pop_front());
            video = self.encoder.videos.take(stripe);
        }
        // Batches shrink towards the end, so that the cores finish together.
        let share = self.waiting.iter().map(work_of).sum::<usize>().div_ceil(self.cores);
        while video.is_none()
            && work < share.clamp(EXACT_BATCH_PIXELS / 4, EXACT_BATCH_PIXELS)
            && let Some(piece) = self.waiting.pop_front()
        {
            work += work_of(&piece);
            pieces.push(piece);
        }
        Batch { coder, video, pieces, coded: Vec::new() }
    }
}

impl Batch {
    fn encode(mut self, source: &Source) -> io::Result<Self> {
        for &piece in &self.pieces {
            self.coded.push(match &mut self.video {
                Some(video) => {
                    Coded::plain(video.encode(&source.frame, source.preferences.level())?)
                }
                None => self.coder.encode(source, piece)?,
            });
        }
        Ok(self)
    }
}
