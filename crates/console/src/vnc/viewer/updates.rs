//! Sending a viewer what has changed.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::AsyncWriteExt;
use virtgpud_rfb::encoding;
use virtgpud_screen::{Frame, Rect, Screen, Size};

use super::Viewer;
use crate::limits::{FRAME_ON_LINK, REPAINT_ON_LINK, STILL_ON_LINK};
use crate::vnc::damage::{Content, Damage, Room};
use crate::vnc::encode::Source;
use crate::vnc::pacing::Flight;
use crate::vnc::plan::{Plan, Planner};
use crate::vnc::{no_signal, wire};

/// What a photograph takes without loss.
const EXACT_BYTES_A_PIXEL: f64 = 2.0;
/// In pixels. Smaller updates would be mostly overhead, which makes the link seem slower still.
const LEAST_ROOM: usize = 64 << 10;

impl Viewer<'_> {
    /// Sends an update if there is anything to say, and returns whether there was.
    pub(super) async fn update(&mut self, area: Rect) -> io::Result<bool> {
        let mut flight = Flight::empty(Instant::now());
        let screen = self.server.guest.device.screens().screen(self.head);
        let frame = self.picture(&screen).await?;
        let mut notices = self.notices(&screen);
        drop(screen);
        let cores = self.server.workers.share_of(self.server.roster.len());
        let (mut urgent, mut pieces) = (Vec::new(), Vec::new());
        // News of the size ends an update, so pixels wait for the next one.
        if let Some(notice) = self.size_notice(&frame) {
            notices.push(notice);
            // At the same size, what has changed must still be found by comparing the two.
            if frame.size() != self.frame.size() {
                self.frame = frame;
            }
        } else {
            let mut plan = self.plan(&frame, area, cores).await?;
            notices.extend(plan.scroll.map(|scroll| wire::copy_rect(scroll.to, scroll.from_y)));
            // Viewers show an update once they have all of it, so a typed letter gets one of its own.
            if self.continuous.is_some() {
                urgent = plan.take_urgent();
            }
            flight.reduction = plan.has_motion().then(|| self.quality.reduction());
            (pieces, self.damage) = (plan.pieces, plan.damage);
            self.frame = frame;
        }
        if notices.is_empty() && pieces.is_empty() {
            return Ok(false);
        }

        (self.requested, flight.encode_time) = (None, flight.started.elapsed());
        if !urgent.is_empty() {
            self.send(Vec::new(), urgent, cores, &mut flight).await?;
        }
        self.send(notices, pieces, cores, &mut flight).await?;
        if self.continuous.is_some() && self.supports(encoding::FENCE) {
            self.send_fence(flight).await?;
        } else {
            self.last_update = Some(flight);
        }
        Ok(true)
    }

    async fn picture(&mut self, screen: &Screen) -> io::Result<Arc<Frame>> {
        let size = self.frame.size();
        let frame =
            if self.draws_cursor() { screen.frame_with_cursor() } else { screen.frame.clone() };
        let signal = self.server.guest.device.screens().signal(self.head);
        self.no_signal.take_if(|(shown, _)| frame.is_some() || *shown != signal);
        let frame = frame.unwrap_or_else(|| {
            let draw = || (signal, Arc::new(no_signal::frame(size, signal)));
            self.no_signal.get_or_insert_with(draw).1.clone()
        });
        if frame.size() == size
            || self.supports(encoding::DESKTOP_SIZE)
            || self.supports(encoding::EXTENDED_DESKTOP_SIZE)
        {
            Ok(frame)
        } else {
            self.server.workers.run(false, move || Arc::new(frame.cropped_or_padded(size))).await
        }
    }

    fn room(&self) -> Room {
        let pixels_in = |time| (self.pacer.capacity(time) / EXACT_BYTES_A_PIXEL) as usize;
        if self.quality.reduction() > 0 && self.damage.has_motion() {
            // The link is full, and what is exact would hold the motion up.
            let spare = pixels_in(FRAME_ON_LINK / 8).max(1);
            return Room { new: spare, repainted: spare };
        }
        // Without continuous updates, each part of a repaint costs a round trip.
        let wait = self.continuous.map_or(self.pacer.round_trip(), |_| Duration::ZERO);
        let [new, repainted] =
            [STILL_ON_LINK, REPAINT_ON_LINK + wait].map(|time| pixels_in(time).max(LEAST_ROOM));
        Room { new, repainted }
    }

    async fn plan(&mut self, frame: &Arc<Frame>, area: Rect, cores: usize) -> io::Result<Plan> {
        let planner = Planner {
            room: self.room(),
            old: self.frame.clone(),
            new: frame.clone(),
            damage: std::mem::replace(&mut self.damage, Damage::new(Size::default())),
            area,
            preferences: self.preferences,
            cores,
            scrolls: self.supports(encoding::COPY_RECT).then(|| self.server.scrolls.clone()),
        };
        let now = Instant::now();
        self.server.workers.run(planner.is_small(), move || planner.plan(now)).await
    }

    /// Writes one FramebufferUpdate, and adds its cost to `flight`.
    async fn send(
        &mut self,
        notices: Vec<Vec<u8>>,
        pieces: Vec<(Rect, Content)>,
        cores: usize,
        flight: &mut Flight,
    ) -> io::Result<()> {
        let mut out =
            [wire::update_header(notices.len() + pieces.len()), notices.concat()].concat();
        let videos = pieces.iter().filter(|(_, content)| *content == Content::Video).count() as u64;
        let source = Source {
            frame: self.frame.clone(),
            preferences: self.preferences.reduced_by(self.quality.reduction()),
            shared: (self.server.roster.len() > 1).then(|| self.server.jpegs.clone()),
        };
        let mut encoding = self.encoder.start(source, pieces, &self.server.workers, cores);
        while !(out.is_empty() && encoding.is_finished()) {
            let started = Instant::now();
            let jpegs = encoding.next(&mut out).await?;
            (flight.encode_time, flight.bytes) =
                (flight.encode_time + started.elapsed(), flight.bytes + out.len() as u64);
            self.stream.write_all(&out).await?;
            self.entry.update(|status| {
                status.bytes += out.len() as u64;
                status.jpeg_rects += jpegs.len() as u64;
            });
            jpegs.into_iter().for_each(|rect| self.damage.blur(rect));
            out.clear();
        }
        self.entry.update(|status| {
            (status.updates, status.h264_rects) = (status.updates + 1, status.h264_rects + videos)
        });
        self.stream.flush().await
    }
}
