//! What a viewer asks for.

use std::io;
use std::time::Instant;

use virtgpud_rfb::{FENCE_REQUEST, encoding, fence};
use virtgpud_screen::ResizeError;

use super::Viewer;
use crate::vnc::controls::Request;
use crate::vnc::encode::Preferences;
use crate::vnc::message::Message;
use crate::vnc::pacing::{Delivery, Flight};
use crate::vnc::wire;
use crate::vnc::wire::SizeNews;

impl Viewer<'_> {
    pub(super) async fn handle(&mut self, request: Request) -> io::Result<()> {
        let (message, came) = match request {
            Request::Message(message, came) => (message, came),
            Request::RelativePointer(is_relative) => {
                self.is_relative = is_relative;
                return Ok(());
            }
        };
        match message {
            Message::SetEncodings(encodings) => self.set_encodings(encodings).await?,
            Message::SetPixelFormat(format) => {
                self.preferences.format = format;
                self.damage.owe(self.frame.size().rect());
                self.announced.cursor = None;
                if !format.true_colour {
                    self.write(&wire::colour_map(format)).await?;
                }
            }
            Message::RequestUpdate { incremental, area } => {
                self.requested = Some(self.requested.map_or(area, |earlier| earlier.union(area)));
                if !incremental {
                    self.damage.owe(area);
                    // The size takes an update of its own, so telling it each time would starve a
                    // viewer that makes no other kind of request.
                    if !self.is_refreshing {
                        self.size_news.get_or_insert(SizeNews::Current);
                    }
                }
                self.is_refreshing = !incremental;
                if let Some(flight) = self.last_update.take() {
                    let delivery = self.pacer.asked_again(flight, came);
                    self.learn(&delivery);
                }
            }
            Message::Continuous(area) => {
                (self.continuous, self.last_update) = (area, None);
                if area.is_none() {
                    self.write(&wire::END_OF_CONTINUOUS_UPDATES).await?;
                }
            }
            Message::Fence { flags, payload } if flags & FENCE_REQUEST != 0 => {
                self.write(&fence(flags & wire::FENCE_BLOCKING, &payload)).await?;
            }
            Message::Fence { .. } => {
                if let Some(delivery) = self.pacer.echoed(came) {
                    self.learn(&delivery);
                }
            }
            Message::SetDesktopSize(_) if self.view_only => {
                self.size_news = Some(SizeNews::Prohibited)
            }
            Message::SetDesktopSize(size) => {
                let resized = self.server.guest.resizer.resize(self.head, size, self.asker());
                self.size_news = Some(match resized.await? {
                    Ok(()) => SizeNews::Forwarded,
                    Err(ResizeError::Size) => SizeNews::Invalid,
                    Err(_) => SizeNews::Prohibited,
                });
            }
            Message::ClipboardOffer => self.write(&wire::clipboard_request()).await?,
            // The reading half has dealt with the others.
            _ => {}
        }
        Ok(())
    }

    async fn set_encodings(&mut self, encodings: Vec<i32>) -> io::Result<()> {
        let earlier = std::mem::replace(&mut self.encodings, encodings);
        self.preferences = Preferences::new(self.preferences.format, &self.encodings);
        self.entry.update(|status| status.encoding = self.preferences.name().into());
        (self.announced.cursor, self.is_refreshing) = (None, false);
        // A viewer learns that we have one of these extensions when we first use it.
        let [fences, continuous, clipboard] =
            [encoding::FENCE, encoding::CONTINUOUS_UPDATES, encoding::EXTENDED_CLIPBOARD]
                .map(|encoding| self.supports(encoding) && !earlier.contains(&encoding));
        if fences && !self.pacer.is_full() {
            self.send_fence(Flight::empty(Instant::now())).await?;
        }
        if continuous {
            self.write(&wire::END_OF_CONTINUOUS_UPDATES).await?;
        }
        if clipboard {
            self.write(&wire::clipboard_caps()).await?;
        }
        Ok(())
    }

    pub(super) async fn send_fence(&mut self, flight: Flight) -> io::Result<()> {
        self.pacer.sent(flight);
        self.write(&fence(FENCE_REQUEST | wire::FENCE_BLOCKING, &[])).await
    }

    fn learn(&mut self, delivery: &Delivery) {
        self.quality.learn(delivery, self.preferences.level());
        self.entry.update(|status| {
            status.delay_seconds = delivery.flight.started.elapsed().as_secs_f64();
            status.quality_reduction = self.quality.reduction();
        });
    }
}
