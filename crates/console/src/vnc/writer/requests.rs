//! Answering what a viewer asks for.

use std::io;
use std::time::Instant;

use virtgpud_rfb::server::{self, SizeNews};
use virtgpud_rfb::{FENCE_BLOCKING, FENCE_REQUEST, PixelFormat, encoding};
use virtgpud_screen::{Rect, ResizeError, Size};

use super::Writer;
use crate::stream::{Feedback, Flight, Preferences};
use crate::vnc::channels::Request;
use crate::vnc::message::Message;

impl Writer<'_> {
    /// Acts on what the reading half has passed on.
    pub(super) async fn handle(&mut self, request: Request) -> io::Result<()> {
        match request {
            Request::Message(message, arrived) => self.handle_message(message, arrived).await?,
            Request::RelativePointer(is_relative) => self.is_pointer_relative = is_relative,
        }
        Ok(())
    }

    async fn handle_message(&mut self, message: Message, arrived: Instant) -> io::Result<()> {
        match message {
            Message::SetEncodings(encodings) => self.set_encodings(encodings).await?,
            Message::SetPixelFormat(format) => self.set_pixel_format(format).await?,
            Message::RequestUpdate { incremental, area } => {
                self.request_update(area, incremental);
                if let Some(feedback) = self.stream.update_requested(arrived) {
                    self.show_in_status(feedback);
                }
            }
            Message::Continuous(area) => {
                self.continuous = area;
                self.stream.expect_no_request();
                if area.is_none() {
                    self.write_message(server::Message::EndOfContinuousUpdates).await?;
                }
            }
            Message::Fence { flags, payload } if flags & FENCE_REQUEST != 0 => {
                let flags = flags & FENCE_BLOCKING;
                self.write_message(server::Message::Fence { flags, payload: &payload }).await?;
            }
            Message::Fence { .. } => {
                if let Some(feedback) = self.stream.fence_echoed(arrived) {
                    self.show_in_status(feedback);
                }
            }
            Message::SetDesktopSize(size) => self.size_news = Some(self.resize_guest(size).await?),
            Message::ClipboardOffer => {
                self.write_message(server::Message::ClipboardRequest).await?
            }
            // The reading half has dealt with the others.
            _ => {}
        }
        Ok(())
    }

    async fn set_encodings(&mut self, encodings: Vec<i32>) -> io::Result<()> {
        let preferences = Preferences::new(self.stream.preferences().format, &encodings);
        self.stream.set_preferences(preferences);
        self.session.update_status(|status| status.encoding = preferences.encoding_name().into());
        self.announced.forget_cursor();
        self.is_refreshing = false;

        // A viewer learns that we have one of these extensions when we first use it.
        let [gains_fences, gains_continuous_updates, gains_clipboard] =
            [encoding::FENCE, encoding::CONTINUOUS_UPDATES, encoding::EXTENDED_CLIPBOARD]
                .map(|encoding| encodings.contains(&encoding) && !self.supports(encoding));
        self.encodings = encodings;
        if gains_fences && !self.stream.is_saturated() {
            self.send_fence(Flight::empty(Instant::now())).await?;
        }
        if gains_continuous_updates {
            self.write_message(server::Message::EndOfContinuousUpdates).await?;
        }
        if gains_clipboard {
            self.write_message(server::Message::ClipboardCaps).await?;
        }
        Ok(())
    }

    /// The viewer gets the whole picture and the cursor again, in the new format.
    async fn set_pixel_format(&mut self, format: PixelFormat) -> io::Result<()> {
        self.stream.set_preferences(Preferences::new(format, &self.encodings));
        self.stream.refresh(self.stream.size().rect());
        self.announced.forget_cursor();
        if !format.true_colour {
            self.write_message(server::Message::ColourMap(format)).await?;
        }
        Ok(())
    }

    fn request_update(&mut self, area: Rect, is_incremental: bool) {
        self.requested = Some(self.requested.map_or(area, |earlier| earlier.union(area)));
        if !is_incremental {
            self.stream.refresh(area);
            // The size takes an update of its own, so telling it each time would starve a viewer
            // that makes no other kind of request.
            if !self.is_refreshing {
                self.size_news.get_or_insert(SizeNews::Current);
            }
        }
        self.is_refreshing = !is_incremental;
    }

    /// Passes the viewer's wanted size on to the guest, and returns the answer that the viewer is owed.
    async fn resize_guest(&mut self, size: Size) -> io::Result<SizeNews> {
        let Ok(control) = self.session.rights.control() else { return Ok(SizeNews::Prohibited) };
        Ok(match control.resize(self.session.id(), self.session.head(), size).await? {
            Ok(()) => SizeNews::Forwarded,
            Err(ResizeError::Size) => SizeNews::Invalid,
            Err(_) => SizeNews::Prohibited,
        })
    }

    /// Sends a fence, whose echo will acknowledge `flight`.
    pub(super) async fn send_fence(&mut self, flight: Flight) -> io::Result<()> {
        self.stream.sent_with_fence(flight);
        self.write_message(server::Message::Fence {
            flags: FENCE_REQUEST | FENCE_BLOCKING,
            payload: &[],
        })
        .await
    }

    fn show_in_status(&self, feedback: Feedback) {
        self.session.update_status(|status| {
            status.delay_seconds = feedback.delay.as_secs_f64();
            status.quality_reduction = feedback.quality_reduction;
        });
    }
}
