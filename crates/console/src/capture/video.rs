//! Turning frames of any size, and sound, into an MP4 of one size.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use virtgpud_screen::{Frame, Rect, Size};

use super::mp4;
use super::sound_track::SoundTrack;
use crate::encoders::Encoders;
use crate::h264;
use crate::limits::{KEY_FRAME_INTERVAL, MAX_VIDEO_HEIGHT, MAX_VIDEO_WIDTH};

/// At this quantizer, text stays legible, and a video takes a few megabits a second.
const QUANTIZER: u8 = 22;

/// The shortest side that OpenH264 encodes.
const MIN_SIDE: u32 = 16;

/// An MP4 that is being made, frame by frame.
pub struct Video {
    size: Size,
    encoder: h264::Encoder,
    /// The last frame. It is written when the next one comes, which gives its length.
    pending: Option<PendingFrame>,
    last_key_frame: Duration,
    /// How many fragments have been written.
    fragments: u32,
    sound: Option<SoundTrack>,
    /// How many packets of sound have been written.
    sound_packets: u64,
}

/// An encoded frame whose end is not known yet.
struct PendingFrame {
    start: Duration,
    bytes: Vec<u8>,
}

impl Video {
    /// A video of `size`, or of the nearest size that H.264 allows.
    pub fn new(encoders: Arc<Encoders>, size: Size, sound: Option<SoundTrack>) -> Self {
        let limit = if size.height > size.width {
            Size::new(MAX_VIDEO_HEIGHT, MAX_VIDEO_WIDTH)
        } else {
            Size::new(MAX_VIDEO_WIDTH, MAX_VIDEO_HEIGHT)
        };
        let size = shrunk_to_fit(size, limit);
        let size = Size::new(
            size.width.next_multiple_of(2).max(MIN_SIDE),
            size.height.next_multiple_of(2).max(MIN_SIDE),
        );
        Self {
            size,
            encoder: h264::Encoder::new(encoders, size),
            pending: None,
            last_key_frame: Duration::ZERO,
            fragments: 0,
            sound,
            sound_packets: 0,
        }
    }

    /// Shows `frame` from `time` on, or black without one. Returns the next bytes of the file.
    pub fn show(&mut self, frame: Option<&Frame>, time: Duration) -> io::Result<Vec<u8>> {
        if time >= self.last_key_frame + KEY_FRAME_INTERVAL {
            self.encoder.force_key_frame();
            self.last_key_frame = time;
        }
        let size = self.size;
        let read = |band, pixels: &mut [u32]| letterbox(frame, size, band, pixels);
        let bytes = self.encoder.encode(QUANTIZER, |canvas| canvas.paint(read))?;
        let earlier = match self.pending {
            Some(_) => self.fragments_until(time, false)?,
            None => mp4::header(self.size, &bytes, self.sound.is_some()),
        };
        self.pending = Some(PendingFrame { start: time, bytes });
        Ok(earlier)
    }

    /// Ends the video at `time`, and returns the last bytes of the file.
    pub fn end_at(mut self, time: Duration) -> io::Result<Vec<u8>> {
        self.fragments_until(time, true)
    }

    /// The fragment of the last frame, and that of the sound so far.
    fn fragments_until(&mut self, time: Duration, is_last: bool) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if let Some(PendingFrame { start, bytes: frame }) = self.pending.take() {
            self.fragments += 1;
            let end = time.max(start + Duration::from_millis(1));
            bytes = mp4::frame(self.fragments, start, end, &frame);
        }
        let packets = self.sound.as_mut().map(|sound| sound.advance(time, is_last)).transpose()?;
        if let Some(packets) = packets.filter(|packets| !packets.is_empty()) {
            self.fragments += 1;
            bytes.extend(mp4::sound(self.fragments, self.sound_packets, &packets));
            self.sound_packets += packets.len() as u64;
        }
        Ok(bytes)
    }
}

/// Draws `band` of a video of `size`. A smaller picture is centred as it is, and a larger one is
/// scaled down.
fn letterbox(frame: Option<&Frame>, size: Size, band: Rect, canvas: &mut [u32]) {
    if let Some(frame) = frame.filter(|frame| frame.size() == size) {
        return frame.read_into(band, canvas);
    }
    canvas.fill(0);
    let Some(frame) = frame else { return };
    let shown = shrunk_to_fit(frame.size(), size);
    let place = Rect {
        x: (size.width - shown.width) / 2,
        y: (size.height - shown.height) / 2,
        ..shown.rect()
    };
    let Some(part) = place.intersection(band) else { return };
    let mut pixels = Vec::new();
    frame.read_shrunk(shown, part.y - place.y..part.bottom() - place.y, &mut pixels);
    let rows = part.relative_to(band).rows(size.width);
    for (row, pixels) in rows.zip(pixels.chunks(shown.width as usize)) {
        canvas[row].copy_from_slice(pixels);
    }
}

/// `size`, scaled down in proportion if it does not fit into `limit`.
fn shrunk_to_fit(size: Size, limit: Size) -> Size {
    let scale = (f64::from(limit.width) / f64::from(size.width))
        .min(f64::from(limit.height) / f64::from(size.height))
        .min(1.0);
    let side = |side: u32| ((f64::from(side) * scale).round() as u32).max(1);
    Size::new(side(size.width), side(size.height))
}
