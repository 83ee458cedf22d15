//! Keeping a viewer's picture up to date: when an update goes, what it holds, and its bytes.
//!
//! | Module | Decides |
//! |---|---|
//! | `pacing` | When the link has room for the next update |
//! | `plan`, `damage`, `scroll` | What the update holds |
//! | `quality` | How much a moving picture may lose |
//! | `encode` | Its bytes, as RFB rectangles |
//!
//! This layer does no I/O, and knows nothing of the guest. A front end keeps a [`Stream`] for each
//! viewer, and repeats these steps:
//!
//! 1. It waits until [`Stream::opening`] allows an update.
//! 2. It passes the head's picture through [`Stream::picture`] and [`Stream::plan`].
//! 3. It writes out what [`Stream::encode`] yields, in its own framing.
//! 4. It reports the update as sent, and later the viewer's acknowledgement.

mod damage;
mod encode;
mod no_signal;
mod pacing;
mod plan;
mod quality;
mod scroll;
mod workers;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use virtgpud_control::Signal;
use virtgpud_rfb::PixelFormat;
use virtgpud_screen::{Frame, Rect, Screen, Size};

use self::damage::{Budget, Content, Damage};
pub use self::damage::{MOTION_AREA, Piece, VideoMask};
pub use self::encode::Preferences;
use self::encode::{Encoding, Pipeline, Sent, SharedJpegs, Source};
use self::no_signal::NoSignal;
use self::pacing::{Delivery, Pacer};
pub use self::pacing::{Flight, Opening};
use self::plan::Planner;
use self::quality::Quality;
pub use self::scroll::Scroll;
use self::scroll::SharedScrolls;
use self::workers::Workers;
use crate::encoders::Encoders;
use crate::limits::{FRAME_ON_LINK, REPAINT_ON_LINK, STILL_ON_LINK};

/// What a pixel of a photograph takes in an exact encoding.
const EXACT_BYTES_PER_PIXEL: f64 = 2.0;
/// The smallest budget of a still picture, in pixels. Smaller updates would be mostly overhead, which
/// makes the link seem slower still.
const MIN_STILL_BUDGET: usize = 64 << 10;

/// What all streams share: the encoding threads, and results that several viewers can use.
pub struct Streamer {
    workers: Workers,
    encoders: Arc<Encoders>,
    jpegs: Arc<SharedJpegs>,
    scrolls: Arc<SharedScrolls>,
    /// The number of open streams, among which the cores are divided.
    streams: AtomicUsize,
}

impl Streamer {
    /// Encodes on up to `cores` threads.
    pub fn new(cores: usize, encoders: Arc<Encoders>) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            workers: Workers::new(cores)?,
            encoders,
            jpegs: Arc::default(),
            scrolls: Arc::default(),
            streams: AtomicUsize::new(0),
        }))
    }

    /// Opens a stream to a viewer whose picture has `size`. The viewer is owed all of its pixels.
    pub fn open(&self, size: Size) -> Stream<'_> {
        self.streams.fetch_add(1, Relaxed);
        Stream {
            streamer: self,
            preferences: Preferences::new(PixelFormat::NATIVE, &[]),
            frame: Arc::new(Frame::solid(size, 0)),
            damage: Damage::new(size),
            no_signal: NoSignal::default(),
            cores: 1,
            pipeline: Pipeline::default(),
            pacer: Pacer::default(),
            quality: Quality::default(),
            awaiting_request: None,
        }
    }

    /// Runs `work` on an encoding thread. This is for work that would hold up the network thread.
    pub async fn offload<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        self.workers.run(work).await
    }
}

/// One viewer's picture, and what is known of its link.
pub struct Stream<'a> {
    streamer: &'a Streamer,
    preferences: Preferences,
    /// The picture that the viewer has, apart from `damage`.
    frame: Arc<Frame>,
    damage: Damage,
    no_signal: NoSignal,
    /// The number of cores that the last update was planned for.
    cores: usize,
    pipeline: Pipeline,
    pacer: Pacer,
    quality: Quality,
    /// The last update, if the viewer acknowledges it by asking for the next.
    awaiting_request: Option<Flight>,
}

/// What a viewer wants of one update.
#[derive(Clone, Copy)]
pub struct Demand {
    pub area: Rect,
    /// Whether the viewer can copy one part of its picture to another.
    pub can_copy: bool,
    /// Whether the viewer takes updates without asking for each.
    pub is_continuous: bool,
}

/// The contents of one update, in the order in which they are to be sent.
#[derive(Default)]
pub struct Update {
    /// Small still pieces, such as a typed letter, that would wait behind a moving picture. Viewers
    /// show an update only once they have all of it, so these go in a message of their own.
    pub urgent: Vec<Piece>,
    pub scroll: Option<Scroll>,
    pub mask: Option<VideoMask>,
    pub pieces: Vec<Piece>,
}

/// What an acknowledgement has shown, for `status`.
pub struct Feedback {
    /// From the start of the update until now.
    pub delay: Duration,
    /// By how many levels the quality of moving pictures is lowered from now on.
    pub quality_reduction: u8,
}

/// The picture.
impl Stream<'_> {
    /// The size of the viewer's picture.
    pub fn size(&self) -> Size {
        self.frame.size()
    }

    /// How the viewer wants its pixels.
    pub fn preferences(&self) -> Preferences {
        self.preferences
    }

    /// Applies to later updates. What the viewer already has is not sent again.
    pub fn set_preferences(&mut self, preferences: Preferences) {
        self.preferences = preferences;
        if preferences.lossy().video {
            self.streamer.encoders.prepare();
        }
    }

    /// Has all of `area` sent again, whether or not it changes.
    pub fn refresh(&mut self, area: Rect) {
        self.damage.owe(area);
    }

    /// The frame that the viewer should see of `screen`. If the head has none, this is a notice that
    /// explains `signal`.
    pub fn picture(&mut self, screen: &Screen, signal: Signal, with_cursor: bool) -> Arc<Frame> {
        let frame = if with_cursor { screen.frame_with_cursor() } else { screen.frame.clone() };
        match frame {
            Some(frame) => {
                self.no_signal.clear();
                frame
            }
            None => self.no_signal.frame(self.frame.size(), signal),
        }
    }

    /// Crops or pads `frame` to the viewer's size, for a viewer that cannot change that.
    pub async fn fit(&mut self, frame: Arc<Frame>) -> io::Result<Arc<Frame>> {
        let size = self.size();
        if frame.size() == size {
            return Ok(frame);
        }
        self.streamer.offload(move || Arc::new(frame.cropped_or_padded(size))).await
    }

    /// Starts over with `frame`, once the viewer is told of its size. The viewer is owed all of it.
    pub fn resize(&mut self, frame: Arc<Frame>) {
        self.damage = Damage::new(frame.size());
        self.frame = frame;
    }

    /// Works out the update that takes the viewer to `frame`, which has the viewer's size. The update
    /// counts as drawn from here on, so it must be sent. `flight` learns whether it holds motion.
    pub async fn plan(
        &mut self,
        frame: Arc<Frame>,
        demand: Demand,
        flight: &mut Flight,
    ) -> io::Result<Update> {
        let streamer = self.streamer;
        self.cores = streamer.workers.share_of(streamer.streams.load(Relaxed));
        let planner = Planner {
            budget: self.budget(demand.is_continuous),
            old: self.frame.clone(),
            new: frame.clone(),
            damage: std::mem::replace(&mut self.damage, Damage::new(Size::default())),
            area: demand.area,
            preferences: self.preferences,
            cores: self.cores,
            scrolls: demand.can_copy.then(|| streamer.scrolls.clone()),
        };
        let now = Instant::now();
        let mut plan = if planner.is_small() {
            planner.plan(now)
        } else {
            streamer.offload(move || planner.plan(now)).await?
        };
        let urgent = if demand.is_continuous { plan.take_urgent() } else { Vec::new() };
        flight.reduction = plan.has_motion().then(|| self.quality.reduction());
        self.damage = plan.damage;
        self.frame = frame;
        Ok(Update {
            urgent,
            scroll: plan.scroll,
            mask: self.damage.take_mask(),
            pieces: plan.pieces,
        })
    }

    /// How many exact pixels the link can take in the next update.
    fn budget(&self, is_continuous: bool) -> Budget {
        let pixels_in = |time| (self.pacer.capacity(time) / EXACT_BYTES_PER_PIXEL) as usize;
        if self.quality.reduction() > 0 && self.damage.has_motion() {
            // The link is full, and exact pixels would hold the motion up.
            let spare = pixels_in(FRAME_ON_LINK / 8).max(1);
            return Budget { new: spare, repainted: spare };
        }
        // Without continuous updates, each part of a repaint costs a round trip.
        let wait = if is_continuous { Duration::ZERO } else { self.pacer.round_trip() };
        Budget {
            new: pixels_in(STILL_ON_LINK).max(MIN_STILL_BUDGET),
            repainted: pixels_in(REPAINT_ON_LINK + wait).max(MIN_STILL_BUDGET),
        }
    }

    /// Starts encoding `pieces` of the update that was planned last. Their time and their bytes are
    /// added to `flight`.
    pub fn encode<'a>(&'a mut self, pieces: Vec<Piece>, flight: &'a mut Flight) -> Rectangles<'a> {
        let has_company = self.streamer.streams.load(Relaxed) > 1;
        let source = Source {
            frame: self.frame.clone(),
            preferences: self.preferences.reduced_by(self.quality.reduction()),
            encoders: self.streamer.encoders.clone(),
            shared: has_company.then(|| self.streamer.jpegs.clone()),
        };
        let videos = pieces.iter().filter(|(_, content)| *content == Content::Video).count();
        let encoding = self.pipeline.start(source, pieces, &self.streamer.workers, self.cores);
        Rectangles { encoding, damage: &mut self.damage, flight, videos }
    }

    /// Where motion goes as a video at present.
    pub fn video_area(&self) -> Option<Rect> {
        self.damage.video_area()
    }

    /// When a part of `area` that was sent lossily is next due to be repainted exactly.
    pub fn next_repaint(&self, area: Rect) -> Option<Instant> {
        self.damage.next_repaint(area)
    }
}

/// The link. A viewer acknowledges an update by echoing a *fence* that follows it, or else by asking
/// for the next update.
impl Stream<'_> {
    /// When the next update may start.
    pub fn opening(&self, now: Instant) -> Opening {
        self.pacer.opening(now)
    }

    /// Whether so many fences are unanswered that no more may be sent.
    pub fn is_saturated(&self) -> bool {
        self.pacer.is_full()
    }

    /// Records an update that a fence follows.
    pub fn sent_with_fence(&mut self, flight: Flight) {
        self.pacer.sent(flight);
    }

    /// Records an update that the viewer's next request will acknowledge.
    pub fn sent_without_fence(&mut self, flight: Flight) {
        self.awaiting_request = Some(flight);
    }

    /// Stops waiting for such a request, since its timing would say nothing about the link.
    pub fn expect_no_request(&mut self) {
        self.awaiting_request = None;
    }

    /// Records the echo of the oldest fence. Returns `None` if no fence was on its way.
    pub fn fence_echoed(&mut self, arrived: Instant) -> Option<Feedback> {
        let delivery = self.pacer.echoed(arrived)?;
        Some(self.learn(&delivery))
    }

    /// Records a request for an update. Returns `None` if it acknowledges none.
    pub fn update_requested(&mut self, arrived: Instant) -> Option<Feedback> {
        let flight = self.awaiting_request.take()?;
        let delivery = self.pacer.asked_again(flight, arrived);
        Some(self.learn(&delivery))
    }

    fn learn(&mut self, delivery: &Delivery) -> Feedback {
        self.quality.learn(delivery, self.preferences.level());
        Feedback {
            delay: delivery.flight.started.elapsed(),
            quality_reduction: self.quality.reduction(),
        }
    }
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        self.streamer.streams.fetch_sub(1, Relaxed);
    }
}

/// The encoded pieces of an update, which arrive a batch at a time. Each piece is one rectangle.
pub struct Rectangles<'a> {
    encoding: Encoding<'a>,
    damage: &'a mut Damage,
    flight: &'a mut Flight,
    videos: usize,
}

impl Rectangles<'_> {
    /// Whether every rectangle has been taken.
    pub fn is_finished(&self) -> bool {
        self.encoding.is_finished()
    }

    /// How many of all the rectangles are video.
    pub fn video_count(&self) -> usize {
        self.videos
    }

    /// Appends the next batch to `out`, and returns how many of its rectangles are JPEG. All of `out`
    /// counts towards the update's size, so the caller writes and clears it before calling again.
    pub async fn next(&mut self, out: &mut Vec<u8>) -> io::Result<usize> {
        let started = Instant::now();
        let Sent { jpegs, has_key_frame } = self.encoding.next(out).await?;
        self.flight.has_key_frame |= has_key_frame;
        self.flight.encode_time += started.elapsed();
        self.flight.bytes += out.len() as u64;
        for &rect in &jpegs {
            self.damage.blur(rect);
        }
        Ok(jpegs.len())
    }
}

#[cfg(test)]
mod tests {
    use virtgpud_base::sync::block_on;
    use virtgpud_rfb::encoding::{RAW, TIGHT, ZLIB, ZRLE};
    use virtgpud_rfb::rect_header;
    use virtgpud_screen::Pixels;

    use super::*;

    const SIZE: Size = Size::new(32, 16);
    const ZLIB_HEADER: [u8; 2] = [0x78, 0x9c];

    fn gradient(first: u32) -> Arc<Frame> {
        let pixels: Vec<u32> = (first..).take(SIZE.area()).collect();
        let mut frame = Frame::solid(SIZE, 0);
        frame.update(SIZE.rect(), Pixels::packed(&pixels, SIZE.width));
        Arc::new(frame)
    }

    /// The rectangles that take the viewer to `frame`, in `encoding`.
    fn update(stream: &mut Stream, frame: Arc<Frame>, encoding: i32) -> Vec<u8> {
        stream.set_preferences(Preferences::new(PixelFormat::NATIVE, &[encoding]));
        block_on(async {
            let demand = Demand { area: SIZE.rect(), can_copy: false, is_continuous: false };
            let mut flight = Flight::empty(Instant::now());
            let update = stream.plan(frame, demand, &mut flight).await?;
            let mut rectangles = stream.encode(update.pieces, &mut flight);
            let mut out = Vec::new();
            while !rectangles.is_finished() {
                rectangles.next(&mut out).await?;
            }
            anyhow::Ok(out)
        })
        .unwrap()
    }

    #[test]
    fn a_picture_is_sent_once_and_again_only_when_refreshed() {
        let streamer = Streamer::new(1, Arc::default()).unwrap();
        let mut stream = streamer.open(SIZE);
        let mut expected = rect_header(SIZE.rect(), RAW);
        expected.extend((0..SIZE.area() as u32).flat_map(u32::to_le_bytes));
        assert_eq!(update(&mut stream, gradient(0), RAW), expected);
        assert!(update(&mut stream, gradient(0), RAW).is_empty());
        stream.refresh(SIZE.rect());
        assert_eq!(update(&mut stream, gradient(0), RAW), expected);
    }

    #[test]
    fn a_zlib_stream_goes_on_after_the_viewer_has_used_other_encodings() {
        let streamer = Streamer::new(1, Arc::default()).unwrap();
        let mut stream = streamer.open(SIZE);
        let mut inflater = flate2::Decompress::new(true);
        for (first, encoding) in [(0, ZLIB), (1, TIGHT), (2, ZRLE), (3, ZLIB), (4, ZLIB)] {
            let bytes = update(&mut stream, gradient(first), encoding);
            let payload = bytes.strip_prefix(&rect_header(SIZE.rect(), encoding)[..]).unwrap();
            if encoding == ZLIB {
                let blocks = &payload[4..];
                assert_eq!(blocks.starts_with(&ZLIB_HEADER), first == 0);
                let mut pixels = Vec::with_capacity(SIZE.area() * 8);
                inflater
                    .decompress_vec(blocks, &mut pixels, flate2::FlushDecompress::Sync)
                    .unwrap();
                let expected = (first..).take(SIZE.area()).flat_map(u32::to_le_bytes);
                assert_eq!(pixels, Vec::from_iter(expected));
            }
        }
    }
}
