//! Sending a viewer what has changed, as FramebufferUpdate messages.

use std::io;
use std::time::Instant;

use tokio::io::AsyncWriteExt;
use virtgpud_rfb::encoding;
use virtgpud_rfb::server::{Message, Rectangle};
use virtgpud_screen::Rect;

use super::Writer;
use crate::stream::{Demand, Flight, Piece, Scroll, Update, VideoMask};

impl Writer<'_> {
    /// Sends an update of `area` if there is anything to say, and returns whether there was.
    pub(super) async fn update(&mut self, area: Rect) -> io::Result<bool> {
        let mut flight = Flight::empty(Instant::now());
        let (screens, head) = (self.view.screens(), self.session.head());
        let screen = screens.screen(head);
        let mut frame = self.stream.picture(&screen, screens.signal(head), self.draws_cursor());
        if !self.supports(encoding::DESKTOP_SIZE) && !self.supports(encoding::EXTENDED_DESKTOP_SIZE)
        {
            frame = self.stream.fit(frame).await?;
        }
        let mut notices = self.notices(&screen);
        let serial = screen.serial;
        // A stalled viewer must hold on to no more frames than it needs.
        drop(screen);

        let size_notice = self.size_notice(&frame);
        let is_news_of_size = size_notice.is_some();
        let update = if let Some(notice) = size_notice {
            // News of the size ends an update, so pixels wait for the next one.
            notices.push(notice);
            Update::default()
        } else {
            let demand = Demand {
                area,
                can_copy: self.supports(encoding::COPY_RECT),
                is_continuous: self.continuous.is_some(),
            };
            self.stream.plan(frame, demand, &mut flight).await?
        };
        if let Some(Scroll { to, from_y }) = update.scroll {
            notices.push(Rectangle::Scroll { to, from_y }.encode());
        }
        if let Some(VideoMask { video, cells }) = &update.mask {
            notices.push(Rectangle::VideoMask(*video, cells).encode());
        }
        if notices.is_empty() && update.pieces.is_empty() {
            return Ok(false);
        }
        if self.supports(encoding::FRAME_SERIAL) && !is_news_of_size {
            notices.push(Rectangle::FrameSerial(serial).encode());
        }

        self.requested = None;
        flight.encode_time = flight.started.elapsed();
        if !update.urgent.is_empty() {
            self.send(Vec::new(), update.urgent, &mut flight).await?;
        }
        self.send(notices, update.pieces, &mut flight).await?;
        if self.continuous.is_some() && self.supports(encoding::FENCE) {
            self.send_fence(flight).await?;
        } else {
            self.stream.sent_without_fence(flight);
        }
        Ok(true)
    }

    /// Writes one FramebufferUpdate, and adds its cost to `flight`. `notices` are rectangles that are
    /// already encoded, and go before the `pieces`.
    async fn send(
        &mut self,
        notices: Vec<Vec<u8>>,
        pieces: Vec<Piece>,
        flight: &mut Flight,
    ) -> io::Result<()> {
        let mut out =
            Message::UpdateHeader { rectangles: (notices.len() + pieces.len()) as u16 }.encode();
        for notice in notices {
            out.extend(notice);
        }
        let mut rectangles = self.stream.encode(pieces, flight);
        loop {
            let jpegs = rectangles.next(&mut out).await?;
            self.socket.write_all(&out).await?;
            self.session.update_status(|status| {
                status.bytes += out.len() as u64;
                status.jpeg_rects += jpegs as u64;
            });
            if rectangles.is_finished() {
                break;
            }
            out.clear();
        }
        let videos = rectangles.video_count();
        self.session.update_status(|status| {
            status.updates += 1;
            status.h264_rects += videos as u64;
        });
        self.socket.flush().await
    }
}
