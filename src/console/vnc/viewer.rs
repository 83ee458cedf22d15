//! The writing half of a connection: it keeps one viewer's picture up to date.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::sleep_until;

use super::controls::Request;
use super::damage::{Content, Damage};
use super::encode::{Encoder, Preferences};
use super::message::Message;
use super::pacing::Pacer;
use super::pixel::PixelFormat;
use super::plan::{Plan, Planner};
use super::roster::Entry;
use super::wire::{self, SizeNews};
use super::{Seat, Server, no_signal};
use crate::console::resize::WithoutAgent;
use crate::control::Signal;
use crate::evdev::Leds;
use crate::limits::{INLINE_PIXELS, UPDATE_CHUNK_BYTES};
use crate::net::Stream;
use crate::screen::{CursorShape, Frame, Rect, ResizeError, Screen, Size};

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
    /// `None` while it is at work on another thread.
    encoder: Option<Box<Encoder>>,
    pacer: Pacer,
    /// When the last update began, for a viewer that acknowledges it by asking for the next.
    last_update: Option<Instant>,
}

/// What the viewer has been told apart from pixels; `None` for nothing yet.
#[derive(Default)]
struct Announced {
    cursor: Option<Option<Arc<CursorShape>>>,
    leds: Option<Leds>,
    is_relative: Option<bool>,
    scancodes: Option<()>,
    sound: Option<()>,
}

impl<'a> Viewer<'a> {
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
            let area = viewer.wanted_area();
            if let Some(area) = area
                && viewer.update(area).await?
            {
                continue;
            }
            let repaint = area.and(viewer.damage.next_repaint());
            tokio::select! {
                request = inbox.recv() => viewer.handle(request.ok_or(io::ErrorKind::BrokenPipe)?).await?,
                () = screens.changed(), if area.is_some() => {}
                Some(message) = extras.recv() => viewer.write(&message).await?,
                _ = leds.changed() => {}
                () = sleep_until(repaint.unwrap_or_else(Instant::now).into()), if repaint.is_some() => {}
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
            encoder: None,
            pacer: Pacer::default(),
            last_update: None,
        }
    }

    fn supports(&self, encoding: i32) -> bool {
        self.encodings.contains(&encoding)
    }

    async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes).await?;
        self.entry.update(|status| status.bytes += bytes.len() as u64);
        self.stream.flush().await
    }
}

/// What the viewer asks for.
impl Viewer<'_> {
    async fn handle(&mut self, request: Request) -> io::Result<()> {
        let message = match request {
            Request::Message(message) => message,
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
                if let Some(started) = self.last_update.take() {
                    self.entry
                        .update(|status| status.delay_seconds = started.elapsed().as_secs_f64());
                }
            }
            Message::Continuous(area) => {
                self.continuous = area;
                if area.is_none() {
                    self.write(&wire::END_OF_CONTINUOUS_UPDATES).await?;
                }
            }
            Message::Fence { flags, payload } if flags & wire::FENCE_REQUEST != 0 => {
                self.write(&wire::fence(flags & wire::FENCE_BLOCKING, &payload)).await?;
            }
            Message::Fence { .. } => {
                if let Some(delay) = self.pacer.acknowledged(Instant::now()) {
                    self.entry.update(|status| status.delay_seconds = delay.as_secs_f64());
                }
            }
            Message::SetDesktopSize(_) if self.view_only => {
                self.size_news = Some(SizeNews::Prohibited)
            }
            Message::SetDesktopSize(size) => {
                let resized = self.server.guest.resizer.resize(self.head, size, WithoutAgent::Keep);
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
            [wire::FENCE, wire::CONTINUOUS_UPDATES, wire::EXTENDED_CLIPBOARD]
                .map(|encoding| self.supports(encoding) && !earlier.contains(&encoding));
        if fences && self.pacer.is_open() {
            self.send_fence(Instant::now(), 0).await?;
        }
        if continuous {
            self.write(&wire::END_OF_CONTINUOUS_UPDATES).await?;
        }
        if clipboard {
            self.write(&wire::clipboard_caps()).await?;
        }
        Ok(())
    }

    async fn send_fence(&mut self, started: Instant, bytes: u64) -> io::Result<()> {
        self.pacer.sent(started, bytes);
        self.write(&wire::fence(wire::FENCE_REQUEST | wire::FENCE_BLOCKING, &[])).await
    }

    /// Where an update may be sent now, if one may.
    fn wanted_area(&self) -> Option<Rect> {
        [self.requested, self.continuous]
            .into_iter()
            .flatten()
            .reduce(Rect::union)
            .filter(|_| self.pacer.is_open())
    }
}

/// What the viewer gets.
impl Viewer<'_> {
    /// Sends an update if there is anything to say, and returns whether there was.
    async fn update(&mut self, area: Rect) -> io::Result<bool> {
        let started = Instant::now();
        let screen = self.server.guest.device.screens().screen(self.head);
        let frame = self.picture(&screen).await?;
        let mut notices = self.notices(&screen);
        drop(screen);
        let mut pieces = VecDeque::new();
        // News of the size ends an update, so pixels wait for the next one.
        if let Some(notice) = self.size_notice(&frame) {
            notices.push(notice);
        } else {
            let plan = self.plan(&frame, area, started).await?;
            notices.extend(plan.scroll.map(|scroll| wire::copy_rect(scroll.to, scroll.from_y)));
            (pieces, self.damage) = (plan.pieces, plan.damage);
        }
        self.frame = frame;
        if notices.is_empty() && pieces.is_empty() {
            return Ok(false);
        }

        self.requested = None;
        let videos = pieces.iter().filter(|(_, content)| *content == Content::Video).count() as u64;
        let mut out =
            [wire::update_header(notices.len() + pieces.len()), notices.concat()].concat();
        let mut bytes = 0;
        loop {
            out = self.encode(&mut pieces, out).await?;
            self.write(&out).await?;
            bytes += out.len() as u64;
            out.clear();
            if pieces.is_empty() {
                break;
            }
        }
        self.entry.update(|status| {
            (status.updates, status.h264_rects) = (status.updates + 1, status.h264_rects + videos)
        });
        if self.continuous.is_some() && self.supports(wire::FENCE) {
            self.send_fence(started, bytes).await?;
        } else {
            self.last_update = Some(started);
        }
        Ok(true)
    }

    async fn plan(&mut self, frame: &Arc<Frame>, area: Rect, now: Instant) -> io::Result<Plan> {
        let planner = Planner {
            old: self.frame.clone(),
            new: frame.clone(),
            damage: std::mem::replace(&mut self.damage, Damage::new(Size::default())),
            area,
            preferences: self.preferences,
            scrolls: self.supports(wire::COPY_RECT).then(|| self.server.scrolls.clone()),
        };
        self.server.compute(planner.is_small(), move || planner.plan(now)).await
    }

    /// Encodes pieces from the front until there is a chunk to send, so that a large update is on
    /// its way while the rest is encoded, and a stalled viewer holds little memory.
    async fn encode(
        &mut self,
        pieces: &mut VecDeque<(Rect, Content)>,
        mut out: Vec<u8>,
    ) -> io::Result<Vec<u8>> {
        let is_small = pieces.iter().map(|(rect, _)| rect.area()).sum::<usize>() <= INLINE_PIXELS;
        let (mut encoder, mut queue) =
            (self.encoder.take().unwrap_or_default(), std::mem::take(pieces));
        let (frame, preferences) = (self.frame.clone(), self.preferences);
        let shared = (self.server.roster.len() > 1).then(|| self.server.jpegs.clone());
        let work = move || {
            let mut blurred = Vec::new();
            while out.len() < UPDATE_CHUNK_BYTES
                && let Some(piece) = queue.pop_front()
            {
                let mut encode =
                    |out: &mut Vec<u8>| encoder.encode(&frame, piece, &preferences, out);
                let is_jpeg = match (&shared, preferences.jpeg_level(piece.1)) {
                    (Some(shared), Some(level)) => {
                        shared.get_or_encode(&frame, piece.0, level, &mut out, encode)?
                    }
                    _ => encode(&mut out)?,
                };
                if is_jpeg {
                    blurred.push(piece.0);
                }
            }
            io::Result::Ok((encoder, queue, out, blurred))
        };
        let (encoder, queue, out, blurred) = self.server.compute(is_small, work).await??;
        (self.encoder, *pieces) = (Some(encoder), queue);
        self.entry.update(|status| status.jpeg_rects += blurred.len() as u64);
        blurred.into_iter().for_each(|rect| self.damage.blur(rect));
        Ok(out)
    }

    /// The viewer's own pointer stands for the guest's only while it moves the guest's to the same place.
    fn draws_cursor(&self) -> bool {
        self.view_only
            || self.is_relative
            || !(self.supports(wire::CURSOR) || self.supports(wire::ALPHA_CURSOR))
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
            || self.supports(wire::DESKTOP_SIZE)
            || self.supports(wire::EXTENDED_DESKTOP_SIZE)
        {
            Ok(frame)
        } else {
            self.server.compute(false, move || Arc::new(frame.cropped_or_padded(size))).await
        }
    }

    fn size_notice(&mut self, frame: &Frame) -> Option<Vec<u8>> {
        let size: Size = frame.size();
        let mut news = self.size_news.take().filter(|_| self.supports(wire::EXTENDED_DESKTOP_SIZE));
        if size != self.frame.size() {
            self.damage = Damage::new(size);
            // Viewers widen their area when they hear of this, but may first wait for pixels.
            self.continuous = self.continuous.map(|_| size.rect());
            // An answer that is still owed follows in the next update.
            self.size_news =
                news.replace(SizeNews::Current).filter(|news| !matches!(news, SizeNews::Current));
        }
        news.map(|news| match self.supports(wire::EXTENDED_DESKTOP_SIZE) {
            true => wire::extended_desktop_size(size, news),
            false => wire::rect_header(size.rect(), wire::DESKTOP_SIZE),
        })
    }

    /// The pseudo-rectangles for whatever has changed apart from the picture.
    fn notices(&mut self, screen: &Screen) -> Vec<Vec<u8>> {
        fn is_news<T: PartialEq + Clone>(announced: &mut Option<T>, now: &T) -> bool {
            announced.replace(now.clone()).as_ref() != Some(now)
        }
        let mut notices = Vec::new();
        let has_alpha = self.supports(wire::ALPHA_CURSOR);
        let shape = screen
            .cursor
            .as_ref()
            .filter(|_| !self.draws_cursor())
            .map(|cursor| cursor.shape.clone());
        if (has_alpha || self.supports(wire::CURSOR))
            && !self.view_only
            && is_news(&mut self.announced.cursor, &shape)
        {
            notices.push(wire::cursor(shape.as_deref(), has_alpha, self.preferences.format));
        }
        let leds = *self.server.guest.input.leds().borrow();
        if self.supports(wire::LEDS) && is_news(&mut self.announced.leds, &leds) {
            notices.push(wire::leds(leds));
        }
        if self.supports(wire::POINTER_MODE)
            && is_news(&mut self.announced.is_relative, &self.is_relative)
        {
            notices.push(wire::pointer_mode(self.is_relative, self.frame.size()));
        }
        if self.supports(wire::SCANCODES) && is_news(&mut self.announced.scancodes, &()) {
            notices.push(wire::rect_header(Rect::default(), wire::SCANCODES));
        }
        let has_sound = self.server.guest.sound.is_some();
        if has_sound && self.supports(wire::SOUND) && is_news(&mut self.announced.sound, &()) {
            notices.push(wire::rect_header(Rect::default(), wire::SOUND));
        }
        notices
    }
}
