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
    /// The MP4 that is being written, once its first piece has come.
    video: Option<NewFile>,
}

impl Sink {
    /// Checks that `destination` can be written. An existing file stays until the recording has a
    /// picture to put in its place.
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

    /// The length of the first piece in `bytes`, if all of that piece is there. A piece is what is
    /// of use by itself: a PNG, or an MP4's header or one of its fragments.
    fn piece_length(&self, bytes: &[u8]) -> Option<usize> {
        // An MP4 is a chain of boxes, and a PNG is a signature and a chain of chunks. A box or a
        // chunk starts with its length and its name, of four bytes each.
        const HEADER_BYTES: usize = 8;
        const PNG_SIGNATURE_BYTES: usize = 8;
        // The length of a PNG's chunk counts neither its header nor its checksum.
        const PNG_UNCOUNTED_BYTES: usize = HEADER_BYTES + 4;

        let (mut offset, uncounted, last_names): (_, _, &[&[u8]]) = match self.format {
            Format::Mp4 => (0, 0, &[b"moov", b"mdat"]),
            Format::Frames | Format::Last => (PNG_SIGNATURE_BYTES, PNG_UNCOUNTED_BYTES, &[b"IEND"]),
        };
        loop {
            let (length, name) = bytes.get(offset..offset + HEADER_BYTES)?.split_first_chunk()?;
            offset += (u32::from_be_bytes(*length) as usize + uncounted).max(HEADER_BYTES);
            if last_names.contains(&name) {
                return (offset <= bytes.len()).then_some(offset);
            }
        }
    }

    /// Saves the piece `number`, counting from 1. If the disk is full, nothing of that piece stays.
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
        // The first piece is only the header, which must not replace an existing file.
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
    /// The path at which `DELETE` stops the recording.
    location: String,
    body: Incoming,
}

impl Download {
    /// Asks the backend to record `head`.
    pub async fn start(client: &Client, head: usize, query: &RecordQuery) -> Result<Self> {
        let query = serde_urlencoded::to_string(query)?;
        let path = crate::head_route(head, &format!("recordings?{query}"));
        let response = client.send(Method::POST, &path, Vec::new());
        let response = client.with_deadline(Duration::ZERO, response).await?;
        let location = response
            .headers()
            .get(header::LOCATION)
            .context("the recording has no address")?
            .to_str()?
            .to_owned();
        Ok(Self { client: client.clone(), location, body: response.into_body() })
    }

    /// Saves the recording until it ends, by itself or after `stop`. Returns how many pieces there were.
    pub async fn save(mut self, mut sink: Sink, stop: impl Future<Output = ()>) -> Result<u64> {
        const KEPT: &str = "what came until then is saved";
        let mut stop = pin!(stop);
        let mut is_stopped = false;
        let mut buffer = Vec::new();
        let mut pieces = 0;
        loop {
            let frame = tokio::select! {
                frame = self.body.frame() => frame,
                () = &mut stop, if !is_stopped => {
                    is_stopped = true;
                    let client = self.client.clone();
                    let location = self.location.clone();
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
            if let Some(data) = frame.data_ref() {
                buffer.extend_from_slice(data);
            }
            while let Some(length) = sink.piece_length(&buffer) {
                pieces += 1;
                sink.write(pieces, buffer.drain(..length).as_slice())?;
            }
        }
    }
}
