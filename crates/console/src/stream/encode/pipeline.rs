//! Encoding one update on several threads.
//!
//! The update is cut into batches of rectangles. The workers encode several batches at once, each
//! with an encoder of its own, and the batches go out in order. So a large update is on its way while
//! the rest is encoded, and a stalled viewer holds little memory.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use tokio::task::JoinHandle;
use virtgpud_screen::{Frame, Rect};

use super::codecs::{Codec, VideoCodec};
use super::deflate::ZlibStreams;
use super::encoder::{Encoded, Encoder, Kind};
use super::preferences::Preferences;
use super::shared::SharedJpegs;
use crate::encoders::Encoders;
use crate::limits::{EXACT_BATCH_PIXELS, INLINE_PIXELS};
use crate::stream::damage::{Content, Piece};
use crate::stream::workers::Workers;

/// JPEG takes about this many times less time and memory than exact pixels do.
const JPEG_ADVANTAGE: usize = 4;

/// One viewer's encoders, which mirror what its decoders remember from one update to the next.
#[derive(Default)]
pub struct Pipeline {
    /// The RFB number of the encoding that the `idle` encoders produce.
    encoding: i32,
    /// The encoders that are not at work, in the order in which their batches have gone out.
    idle: Vec<Box<dyn Encoder>>,
    zlib_streams: ZlibStreams,
    /// The stripes of the current video that are not at work, each with its encoder.
    stripes: VecDeque<(Rect, Box<dyn Encoder>)>,
}

/// What all rectangles of an update have in common.
#[derive(Clone)]
pub struct Source {
    pub frame: Arc<Frame>,
    pub preferences: Preferences,
    pub encoders: Arc<Encoders>,
    /// `None` for a viewer that is alone, and so has nobody to share with.
    pub shared: Option<Arc<SharedJpegs>>,
}

/// An update that is being encoded. If it is dropped unfinished, the connection cannot go on.
pub struct Encoding<'a> {
    pipeline: &'a mut Pipeline,
    workers: &'a Workers,
    source: Source,
    /// The pieces that are in no batch yet.
    waiting: VecDeque<Piece>,
    /// The batches that the workers have, oldest first.
    running: VecDeque<JoinHandle<io::Result<Batch>>>,
    max_running: usize,
    cores: usize,
}

/// What a batch of rectangles has been sent as.
#[derive(Default)]
pub struct Sent {
    pub jpegs: Vec<Rect>,
    pub has_key_frame: bool,
}

/// Rectangles that one thread encodes in a row. A stripe of video is alone in its batch.
struct Batch {
    encoder: Box<dyn Encoder>,
    pieces: Vec<Piece>,
    encoded: Vec<Encoded>,
}

impl Pipeline {
    /// Prepares to encode `pieces` with up to `cores` of the `workers`.
    pub fn start<'a>(
        &'a mut self,
        source: Source,
        pieces: Vec<Piece>,
        workers: &'a Workers,
        cores: usize,
    ) -> Encoding<'a> {
        // With more batches than cores, no core idles while the oldest batch is still at work.
        let max_running = if cores > 1 { 2 * cores } else { 1 };
        self.drop_spare_encoders(source.preferences.codec, max_running);
        if let Some(codec) = source.preferences.video {
            self.prepare_stripes(codec, &pieces, &source.encoders);
        }
        Encoding {
            pipeline: self,
            workers,
            source,
            waiting: pieces.into(),
            running: VecDeque::new(),
            max_running,
            cores,
        }
    }

    /// Keeps at most `count` encoders, and none if the viewer has changed to another `codec`.
    fn drop_spare_encoders(&mut self, codec: &Codec, count: usize) {
        if self.encoding != codec.number {
            self.encoding = codec.number;
            self.idle.clear();
        }
        self.idle.drain(..self.idle.len().saturating_sub(count));
    }

    /// Starts a new video if `pieces` hold one whose stripes are not those of the current video.
    fn prepare_stripes(&mut self, codec: &VideoCodec, pieces: &[Piece], encoders: &Arc<Encoders>) {
        let videos = pieces.iter().filter(|(_, content)| *content == Content::Video);
        let wanted = videos.map(|(stripe, _)| *stripe);
        let current = self.stripes.iter().map(|(stripe, _)| *stripe);
        if wanted.clone().next().is_none() || current.eq(wanted.clone()) {
            return;
        }
        let with_encoder = |(index, stripe)| (stripe, (codec.new_encoder)(index, encoders.clone()));
        self.stripes = wanted.enumerate().map(with_encoder).collect();
    }
}

impl Encoding<'_> {
    /// Whether every rectangle has been taken.
    pub fn is_finished(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    /// Appends the next batch of rectangles to `out`.
    pub async fn next(&mut self, out: &mut Vec<u8>) -> io::Result<Sent> {
        self.keep_workers_busy();
        let Batch { encoder, pieces, encoded } = match self.running.pop_front() {
            Some(batch) => batch.await??,
            None => self.next_batch().encode(&self.source)?,
        };
        match pieces[..] {
            // Stripes come back in the order in which they were taken.
            [(stripe, Content::Video)] => self.pipeline.stripes.push_back((stripe, encoder)),
            _ => self.pipeline.idle.push(encoder),
        }
        self.keep_workers_busy();
        let mut sent = Sent::default();
        for (&(rect, _), encoded) in pieces.iter().zip(&encoded) {
            out.extend_from_slice(&encoded.bytes);
            if let Some(deflated) = &encoded.deflated {
                self.pipeline.zlib_streams.put(deflated, out);
            }
            match encoded.kind {
                Kind::Jpeg => sent.jpegs.push(rect),
                Kind::KeyFrame => sent.has_key_frame = true,
                Kind::Other => {}
            }
        }
        Ok(sent)
    }

    /// Hands batches to the workers, until what is left is so little that this thread can do it.
    fn keep_workers_busy(&mut self) {
        while self.running.len() < self.max_running && !self.is_rest_quick() {
            let batch = self.next_batch();
            let source = self.source.clone();
            self.running.push_back(self.workers.spawn(move || batch.encode(&source)));
        }
    }

    /// A video is never quick, since its encoder may be another process that hangs.
    fn is_rest_quick(&self) -> bool {
        let pixels: usize = self.waiting.iter().map(|(rect, _)| rect.area()).sum();
        pixels <= INLINE_PIXELS
            && self.waiting.iter().all(|(_, content)| *content != Content::Video)
    }

    /// Takes the next batch off the waiting pieces. The stripes of a video come before all others.
    fn next_batch(&mut self) -> Batch {
        if let Some(&piece @ (_, Content::Video)) = self.waiting.front()
            && let Some((_, encoder)) = self.pipeline.stripes.pop_front()
        {
            self.waiting.pop_front();
            return Batch { encoder, pieces: vec![piece], encoded: Vec::new() };
        }
        // Batches shrink towards the end, so that the cores finish together.
        let share = self.waiting.iter().map(cost).sum::<usize>().div_ceil(self.cores);
        let target = share.clamp(EXACT_BATCH_PIXELS / 4, EXACT_BATCH_PIXELS);
        let mut pieces = Vec::new();
        let mut total = 0;
        while total < target
            && let Some(piece) = self.waiting.pop_front()
        {
            total += cost(&piece);
            pieces.push(piece);
        }
        Batch { encoder: self.take_encoder(), pieces, encoded: Vec::new() }
    }

    /// An encoder whose output is valid after all batches that have been made so far.
    fn take_encoder(&mut self) -> Box<dyn Encoder> {
        // Only the encoder that has written last knows what the viewer's zlib streams end with.
        let last = self.pipeline.idle.pop();
        let mut encoder = last.unwrap_or_else(self.source.preferences.codec.new_encoder);
        if !self.running.is_empty() {
            // By the time that the viewer gets this batch, another encoder's will lie in between.
            encoder.reset();
        }
        encoder
    }
}

/// The work of encoding a piece, in exact pixels.
fn cost(&(rect, content): &Piece) -> usize {
    if content == Content::Moving { rect.area() / JPEG_ADVANTAGE } else { rect.area() }
}

impl Batch {
    fn encode(mut self, source: &Source) -> io::Result<Self> {
        let Source { frame, preferences, shared, .. } = source;
        let settings = preferences.settings();
        for &piece @ (rect, content) in &self.pieces {
            let mut encode = || self.encoder.encode(frame, piece, settings);
            let encoded = match shared {
                Some(shared) if content == Content::Moving => {
                    shared.get_or_encode(frame, rect, preferences.level(), encode)?
                }
                _ => encode()?,
            };
            self.encoded.push(encoded);
        }
        Ok(self)
    }
}
