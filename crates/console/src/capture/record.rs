//! Recordings, as streams of bytes that can be written to a file as they come.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use virtgpud_control::requests::Format;
use virtgpud_screen::{CURSOR_SIZE, Frame, Rect, Screen, Size, png};

use crate::device::{Tap, Tapped};
use crate::encoders::Encoders;
use crate::guest::Guest;
use crate::limits::{OWED_FLUSH_DEADLINE, RECORDING_CHUNKS, RECORDING_STALL};
use crate::screens::Screens;
use crate::sound::Listener;

/// What to record, and in which form.
pub struct Recording {
    pub head: usize,
    pub format: Format,
    /// Whether the pointer is drawn in.
    pub cursor: bool,
    /// How long to record. `None` is until the recording is stopped.
    pub duration: Option<Duration>,
    /// The size of an MP4.
    pub size: Size,
    /// For `Format::Last`: a picture of this colour counts as empty, even with a pointer drawn on
    /// it.
    pub background: Option<u32>,
    /// What encodes an MP4.
    pub encoders: Arc<Encoders>,
}

/// The recording's bytes, piece by piece. An error ends the stream.
pub type Chunks = mpsc::Receiver<io::Result<Vec<u8>>>;

/// The sending end of [`Chunks`].
struct Output(mpsc::Sender<io::Result<Vec<u8>>>);

impl Output {
    /// Waits while the client is behind, and fails if it reads nothing for too long.
    async fn send(&self, bytes: Vec<u8>) -> io::Result<()> {
        match timeout(RECORDING_STALL, self.0.send(Ok(bytes))).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(_)) => Err(io::ErrorKind::BrokenPipe.into()),
            Err(_) => Err(io::Error::other(format!(
                "its client has read nothing for {RECORDING_STALL:?}"
            ))),
        }
    }
}

impl Recording {
    /// Starts the recording. Returns its bytes, and the future that makes them.
    ///
    /// No flush after this call is missed. The recording ends when `stop` fires or is dropped, when
    /// its time is up, or when the chunks are dropped. The future must be polled until then.
    pub async fn start(
        self,
        Guest { device, sound, .. }: Guest,
        stop: oneshot::Receiver<()>,
    ) -> io::Result<(Chunks, impl Future<Output = ()>)> {
        let (sender, chunks) = mpsc::channel(RECORDING_CHUNKS);
        if self.format == Format::Mp4 {
            self.encoders.wait_for_choice().await;
        }
        let start = Instant::now();
        let tap =
            if self.format == Format::Mp4 { None } else { Some(device.tap(self.head).await?) };
        let takes_sound = self.format == Format::Mp4 && cfg!(feature = "opus");
        let sound = if takes_sound { sound.map(|sound| sound.listen()) } else { None };
        let work = async move {
            let output = Output(sender);
            let end = async {
                tokio::select! {
                    _ = stop => {}
                    () = output.0.closed() => {}
                    () = sleep_until(start + self.duration.unwrap_or_default()), if self.duration.is_some() => {}
                }
            };
            let outcome = match tap {
                Some(tap) => self.record_flushes(tap, &output, end).await,
                None => self.record_video(device.screens(), sound, start, &output, end).await,
            };
            // A client that has left is no failure.
            if let Err(error) = outcome
                && !output.0.is_closed()
            {
                log::warn!("gave up a recording: {error}");
                let _ = output.0.send(Err(error)).await;
            }
        };
        Ok((chunks, work))
    }

    fn picture(&self, screen: &Screen) -> Option<Arc<Frame>> {
        if self.cursor { screen.frame_with_cursor() } else { screen.frame.clone() }
    }

    /// Records PNGs until `end`: one for each flush, or only the last that is not empty.
    async fn record_flushes(
        &self,
        mut tap: Tap,
        output: &Output,
        end: impl Future<Output = ()>,
    ) -> io::Result<()> {
        let write = async |frame: Arc<Frame>| {
            output.send(spawn_blocking(move || png::encode_frame(&frame)).await??).await
        };
        let mut end = pin!(end);
        let mut is_over = false;
        let mut last = None;
        let problem = loop {
            let tapped = tokio::select! {
                biased;
                () = &mut end, if !is_over => {
                    is_over = true;
                    tap.close();
                    continue;
                }
                tapped = tap.next() => tapped,
                () = sleep(OWED_FLUSH_DEADLINE), if is_over => {
                    break Some("the last frames are missing, since the renderer is stuck".into());
                }
            };
            let screen = match tapped {
                Tapped::Flush(screen) => screen,
                Tapped::End { missed: 0 } => break None,
                Tapped::End { missed } => {
                    break Some(format!(
                        "{missed} of the frames are missing, since the renderer was stuck or reset"
                    ));
                }
            };
            let Some(frame) = self.picture(&screen) else { continue };
            if self.format == Format::Frames {
                write(frame).await?;
            } else if !self.is_empty(&frame) {
                last = Some(frame);
            }
        };
        if let Some(frame) = last {
            write(frame).await?;
        }
        match problem {
            Some(problem) => Err(io::Error::other(problem)),
            None => Ok(()),
        }
    }

    /// Whether `frame` is all background, apart from something no larger than a pointer.
    fn is_empty(&self, frame: &Frame) -> bool {
        let Some(colour) = self.background else { return false };
        let changes = frame.changes_since(&Frame::solid(frame.size(), colour));
        let drawn = changes.into_iter().reduce(Rect::union);
        drawn.is_none_or(|drawn| CURSOR_SIZE.rect().contains(drawn.size().rect()))
    }

    /// Records an MP4 until `end`, with a frame for each change that the encoder keeps up with.
    #[cfg(feature = "h264")]
    async fn record_video(
        &self,
        screens: &Arc<Screens>,
        sound: Option<Listener>,
        start: Instant,
        output: &Output,
        end: impl Future<Output = ()>,
    ) -> io::Result<()> {
        use super::sound_track::SoundTrack;
        use crate::limits::STILL_FRAME_INTERVAL;

        let mut changes = screens.subscribe(self.head);
        let mut end = pin!(end);
        let sound = sound.map(|listener| SoundTrack::new(listener, start)).transpose()?;
        let mut video = super::video::Video::new(self.encoders.clone(), self.size, sound);
        let mut screen = screens.capture(self.head).await;
        let mut time = Duration::ZERO;
        let mut is_over = false;
        loop {
            let frame = self.picture(&screen);
            let bytes;
            (bytes, video) =
                spawn_blocking(move || (video.show(frame.as_deref(), time), video)).await?;
            output.send(bytes?).await?;
            if is_over {
                return output.send(video.end_at(time)?).await;
            }
            let has_changed = |now: &Screen| {
                now.serial != screen.serial || (self.cursor && now.cursor != screen.cursor)
            };
            tokio::select! {
                biased;
                () = &mut end => is_over = true,
                _ = changes.wait_for(has_changed) => {}
                () = sleep_until(start + time + STILL_FRAME_INTERVAL) => {}
            }
            // The video ends on the very last picture, however briefly that was shown.
            screen =
                if is_over { screens.capture(self.head).await } else { screens.screen(self.head) };
            // Each frame must come after the one before, if only by a millisecond.
            time = start
                .elapsed()
                .min(self.duration.unwrap_or(Duration::MAX))
                .max(time + Duration::from_millis(1));
        }
    }

    #[cfg(not(feature = "h264"))]
    async fn record_video(
        &self,
        _: &Arc<Screens>,
        _: Option<Listener>,
        _: Instant,
        _: &Output,
        _: impl Future<Output = ()>,
    ) -> io::Result<()> {
        Err(io::Error::other(format!("an MP4 of {} needs the `h264` feature", self.size)))
    }
}
