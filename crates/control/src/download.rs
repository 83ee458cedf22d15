//! The client's side of a recording: its stream, saved so that what is on disk is always whole.

use std::io::{self, Seek, Write};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::http::{Method, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::sleep;
use virtgpud_base::output::{Destination, NewFile};
use virtgpud_base::stdio::Blocking;

use super::requests::RecordQuery;
use super::{Client, ERROR_TRAILER};
use crate::limits::RECORDING_END_DEADLINE;
use crate::requests::Format;

/// Where a recording goes.
pub struct Sink {
    format: Format,
    /// A folder for [`Format::Frames`], and else a file.
    destination: Destination,
    /// An MP4, from its first piece on.
    video: Option<NewFile>,
}

impl Sink {
    /// An earlier file stays until the recording has a picture to put in its place.
    pub fn new(format: Format, destination: Destination) -> Result<Self> {
        if format == Format::Frames {
            destination.make_folder()?;
            destination.join(&frame_name(1)).check()?;
            let mut files = destination.path().read_dir()?.flatten();
            ensure!(
                !files.any(|file| file.file_name().to_str().is_some_and(is_frame_name)),
                "{} already holds frames; remove them or choose another folder",
                destination.path().display()
            );
        } else {
            destination.check()?;
        }
        Ok(Self { format, destination, video: None })
    }

    /// The length of the first piece in `bytes` that is of use by itself, if all of it is there.
    fn piece_length(&self, bytes: &[u8]) -> Option<usize> {
        // Both formats are chains of a length and a name. A PNG's length leaves out 12 bytes.
        let (mut at, extra, ends): (_, _, &[&[u8]]) = match self.format {
            Format::Mp4 => (0, 0, &[b"moov", b"mdat"]),
            _ => (8, 12, &[b"IEND"]),
        };
        loop {
            let (length, name) = bytes.get(at..at + 8)?.split_first_chunk()?;
            at += (u32::from_be_bytes(*length) as usize + extra).max(8);
            if ends.contains(&name) {
                return (at <= bytes.len()).then_some(at);
            }
        }
    }

    /// Pieces count from 1. If the disk is full, nothing of `piece` stays.
    fn write(&mut self, number: u64, piece: &[u8]) -> Result<()> {
        match self.format {
            Format::Mp4 => {
                self.extend_video(number, piece).with_context(|| self.destination.cannot_write())
            }
            Format::Frames => self.destination.join(&frame_name(number)).write(piece),
            Format::Last => self.destination.write(piece),
        }
    }

    fn extend_video(&mut self, number: u64, piece: &[u8]) -> io::Result<()> {
        let video = match &mut self.video {
            Some(video) => video,
            None => self.video.insert(self.destination.create()?),
        };
        let end = video.file.stream_position();
        if let Err(error) = Blocking(&video.file).write_all(piece) {
            let _ = end.and_then(|end| video.file.set_len(end));
            return Err(error);
        }
        // The first piece is only the header.
        if number > 1 { video.publish() } else { Ok(()) }
    }
}

fn frame_name(number: u64) -> String {
    format!("{number:06}.png")
}

fn is_frame_name(name: &str) -> bool {
    let number = name.strip_suffix(".png").and_then(|digits| digits.parse().ok());
    number.is_some_and(|number| frame_name(number) == name)
}

/// A recording that has begun.
pub struct Download {
    client: Client,
    location: String,
    body: Incoming,
}

impl Download {
    pub async fn start(client: &Client, head: usize, query: &RecordQuery) -> Result<Self> {
        let path = format!("/v1/heads/{head}/recordings?{}", serde_urlencoded::to_string(query)?);
        let response = client.send(Method::POST, &path, Vec::new());
        let response = client.in_time(Duration::ZERO, response).await?;
        let location = response
            .headers()
            .get(header::LOCATION)
            .context("the recording has no address")?
            .to_str()?
            .to_owned();
        Ok(Self { client: client.clone(), location, body: response.into_body() })
    }

    /// Saves it until it ends, by itself or after `stop`. Returns how many pieces there were.
    pub async fn save(mut self, mut sink: Sink, stop: impl Future<Output = ()>) -> Result<u64> {
        const KEPT: &str = "what came until then is saved";
        let (mut stop, mut is_stopped) = (pin!(stop), false);
        let (mut buffer, mut pieces) = (Vec::new(), 0);
        loop {
            let frame = tokio::select! {
                frame = self.body.frame() => frame,
                () = &mut stop, if !is_stopped => {
                    is_stopped = true;
                    let (client, location) = (self.client.clone(), self.location.clone());
                    // If this fails, the recording has ended or is about to.
                    tokio::spawn(async move { client.send(Method::DELETE, &location, Vec::new()).await });
                    continue;
                }
                () = sleep(RECORDING_END_DEADLINE), if is_stopped => {
                    bail!("virtgpud has not ended the recording; {KEPT}")
                }
            };
            let Some(frame) = frame else { return Ok(pieces) };
            let Ok(frame) = frame else { bail!("virtgpud broke off the recording; {KEPT}") };
            if let Some(reason) = frame.trailers_ref().and_then(|all| all.get(ERROR_TRAILER)) {
                bail!("the recording is not whole: {}", reason.to_str()?);
            }
            buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            while let Some(length) = sink.piece_length(&buffer) {
                pieces += 1;
                sink.write(pieces, buffer.drain(..length).as_slice())?;
            }
        }
    }
}
