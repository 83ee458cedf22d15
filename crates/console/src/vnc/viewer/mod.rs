//! The writing half of a connection: it keeps one viewer's picture up to date.

mod notices;
mod requests;
mod updates;

use std::io;
use std::sync::Arc;
use std::time::Instant;

use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::sleep_until;
use virtgpud_control::Signal;
use virtgpud_net::Stream;
use virtgpud_rfb::PixelFormat;
use virtgpud_screen::{Frame, Rect};

use self::notices::Announced;
use super::controls::Request;
use super::damage::Damage;
use super::encode::{Encoder, Preferences};
use super::pacing::{Flight, Opening, Pacer};
use super::quality::Quality;
use super::roster::Entry;
use super::wire::{self, SizeNews};
use super::{Seat, Server};
use crate::resize::Asker;

pub struct Viewer<'a> {
    server: &'a Server,
    head: usize,
    view_only: bool,
    stream: WriteHalf<Stream>,
    entry: &'a Entry,

    encodings: Vec<i32>,
    preferences: Preferences,
    is_relative: bool,
    /// The area of the update that the viewer is waiting for.
    requested: Option<Rect>,
    continuous: Option<Rect>,
    size_news: Option<SizeNews>,
    /// The last request was for all pixels, changed or not.
    is_refreshing: bool,

    /// The picture that the viewer has, apart from `damage`.
    frame: Arc<Frame>,
    damage: Damage,
    announced: Announced,
    no_signal: Option<(Signal, Arc<Frame>)>,
    encoder: Encoder,
    pacer: Pacer,
    quality: Quality,
    /// For a viewer that acknowledges it by asking for the next.
    last_update: Option<Flight>,
}

impl Drop for Viewer<'_> {
    fn drop(&mut self) {
        self.server.guest.resizer.forget(self.head, self.asker());
    }
}

impl<'a> Viewer<'a> {
    fn asker(&self) -> Asker {
        Asker::Viewer(self.entry.id())
    }

    pub async fn run(
        server: &'a Server,
        seat @ Seat { head, .. }: Seat,
        stream: WriteHalf<Stream>,
        mut inbox: mpsc::Receiver<Request>,
        mut extras: mpsc::Receiver<Vec<u8>>,
        entry: &'a Entry,
    ) -> io::Result<()> {
        let mut screens = server.guest.device.screens().subscribe(head);
        let mut leds = server.guest.input.leds();
        // Some viewers take one picture and leave, so it must not be a stale one.
        server.guest.device.screens().capture(head).await;
        let mut viewer = Self::new(server, seat, stream, entry);
        viewer.write(&wire::server_init(viewer.frame.size(), &server.name)).await?;
        loop {
            for _ in 0..inbox.len() {
                let Ok(request) = inbox.try_recv() else { break };
                viewer.handle(request).await?;
            }
            if let Ok(message) = extras.try_recv() {
                viewer.write(&message).await?;
            }
            let (wanted, opening) = (viewer.wanted_area(), viewer.pacer.opening(Instant::now()));
            let area = wanted.filter(|_| opening == Opening::Now);
            if let Some(area) = area
                && viewer.update(area).await?
            {
                continue;
            }
            let alarm = match opening {
                Opening::At(time) => wanted.map(|_| time),
                _ => area.and_then(|area| viewer.damage.next_repaint(area)),
            };
            tokio::select! {
                request = inbox.recv() => viewer.handle(request.ok_or(io::ErrorKind::BrokenPipe)?).await?,
                () = screens.changed(), if area.is_some() => {}
                Some(message) = extras.recv() => viewer.write(&message).await?,
                _ = leds.changed() => {}
                () = sleep_until(alarm.unwrap_or_else(Instant::now).into()), if alarm.is_some() => {}
            }
        }
    }

    fn new(
        server: &'a Server,
        Seat { head, view_only }: Seat,
        stream: WriteHalf<Stream>,
        entry: &'a Entry,
    ) -> Self {
        let screens = server.guest.device.screens();
        let last = || screens.place(head).map(|(place, _)| place.size());
        let size = screens.screen(head).frame.map(|frame| frame.size()).or_else(last);
        let size = size.unwrap_or_else(|| screens.mode(head));
        Self {
            server,
            head,
            view_only,
            stream,
            entry,
            encodings: Vec::new(),
            preferences: Preferences::new(PixelFormat::NATIVE, &[]),
            is_relative: false,
            requested: None,
            continuous: None,
            size_news: None,
            is_refreshing: false,
            frame: Arc::new(Frame::solid(size, 0)),
            damage: Damage::new(size),
            announced: Announced::default(),
            no_signal: None,
            encoder: Encoder::default(),
            pacer: Pacer::default(),
            quality: Quality::default(),
            last_update: None,
        }
    }

    fn supports(&self, encoding: i32) -> bool {
        self.encodings.contains(&encoding)
    }

    fn wanted_area(&self) -> Option<Rect> {
        [self.requested, self.continuous].into_iter().flatten().reduce(Rect::union)
    }

    async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes).await?;
        self.entry.update(|status| status.bytes += bytes.len() as u64);
        self.stream.flush().await
    }
}
