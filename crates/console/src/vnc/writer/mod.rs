//! The writing half of a connection. It answers the viewer's `requests`, and frames what the viewer's
//! [`Stream`] produces as `updates`, along with `notices` of what is no pixel.

mod notices;
mod requests;
mod updates;

use std::io;
use std::time::Instant;

use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::sleep_until;
use virtgpud_rfb::server::{self, SizeNews};
use virtgpud_screen::{Rect, Size};

use self::notices::Announced;
use super::channels::Request;
use crate::screens::{Need, Screens};
use crate::session::{Session, View};
use crate::stream::{Opening, Stream, Streamer};

type Socket = WriteHalf<virtgpud_net::Stream>;

struct Writer<'a> {
    session: &'a Session,
    view: &'a View,
    socket: Socket,
    stream: Stream<'a>,

    /// The viewer's last SetEncodings.
    encodings: Vec<i32>,
    is_pointer_relative: bool,
    /// The area of the update that the viewer is waiting for.
    requested: Option<Rect>,
    /// The area in which the viewer wants updates without asking for each.
    continuous: Option<Rect>,
    /// Whether the last request was for all pixels, changed or not.
    is_refreshing: bool,
    /// Why the next update must tell the viewer the size, even if that has not changed.
    size_news: Option<SizeNews>,
    announced: Announced,
}

/// Sends ServerInit, and then keeps the viewer's picture up to date. `inbox` comes from the reading
/// half, and `extras` are whole messages that go between updates. Returns only with an error.
pub async fn run(
    session: &Session,
    streamer: &Streamer,
    socket: Socket,
    mut inbox: mpsc::Receiver<Request>,
    mut extras: mpsc::Receiver<Vec<u8>>,
) -> io::Result<()> {
    let view = session.rights.view();
    let mut screen = view.screens().subscribe(session.head());
    let mut leds = view.leds();
    // Some viewers take one picture and leave, so it must not be a stale one.
    view.screens().capture(session.head()).await;
    let mut writer = Writer::new(session, streamer, socket);
    writer
        .write_message(server::Message::Init { size: writer.stream.size(), name: view.title() })
        .await?;
    loop {
        // Only the requests that are there now, so that a flood of them cannot hold the updates up.
        for _ in 0..inbox.len() {
            let Ok(request) = inbox.try_recv() else { break };
            writer.handle(request).await?;
        }
        if let Ok(message) = extras.try_recv() {
            writer.write(&message).await?;
        }
        // The area whose changes can be sent right now, and when to look again without an event.
        let (area, deadline) = match (writer.wanted_area(), writer.stream.opening(Instant::now())) {
            (Some(area), Opening::Now) => {
                let has_sent = writer.update(area).await?;
                screen.set_need(writer.stream.video_area().map_or(Need::Exact, Need::Video));
                if has_sent {
                    continue;
                }
                (Some(area), writer.stream.next_repaint(area))
            }
            (Some(_), Opening::At(time)) => (None, Some(time)),
            (None, _) | (_, Opening::AfterAcknowledgement) => (None, None),
        };
        tokio::select! {
            request = inbox.recv() => writer.handle(request.ok_or(io::ErrorKind::BrokenPipe)?).await?,
            () = screen.changed(), if area.is_some() => {}
            Some(message) = extras.recv() => writer.write(&message).await?,
            _ = leds.changed() => {}
            () = sleep_until(deadline.unwrap_or_else(Instant::now).into()), if deadline.is_some() => {}
        }
    }
}

/// The size of the head's picture, or else of its last one, or else the size that the guest is asked to use.
fn initial_size(screens: &Screens, head: usize) -> Size {
    if let Some(frame) = screens.screen(head).frame {
        frame.size()
    } else if let Some(place) = screens.place(head) {
        place.rect.size()
    } else {
        screens.mode(head)
    }
}

impl<'a> Writer<'a> {
    fn new(session: &'a Session, streamer: &'a Streamer, socket: Socket) -> Self {
        let view = session.rights.view();
        Self {
            session,
            view,
            socket,
            stream: streamer.open(initial_size(view.screens(), session.head())),
            encodings: Vec::new(),
            is_pointer_relative: false,
            requested: None,
            continuous: None,
            is_refreshing: false,
            size_news: None,
            announced: Announced::default(),
        }
    }

    fn supports(&self, encoding: i32) -> bool {
        self.encodings.contains(&encoding)
    }

    /// The area of which the viewer wants an update now, if any.
    fn wanted_area(&self) -> Option<Rect> {
        [self.requested, self.continuous].into_iter().flatten().reduce(Rect::union)
    }

    async fn write_message(&mut self, message: server::Message<'_>) -> io::Result<()> {
        self.write(&message.encode()).await
    }

    /// Sends one whole message.
    async fn write(&mut self, message: &[u8]) -> io::Result<()> {
        self.socket.write_all(message).await?;
        self.session.update_status(|status| status.bytes += message.len() as u64);
        self.socket.flush().await
    }
}
