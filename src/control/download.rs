//! The client's side of a recording: its stream, saved so that what is on disk is always whole.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::pin::pin;

use anyhow::{Context, Result, bail};
use axum::http::{Method, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::Client;
use super::requests::RecordQuery;
use crate::control::requests::Format;
use crate::files;

/// Where a recording goes.
pub enum Sink {
    Video(File, PathBuf),
    /// `000001.png` and so on.
    Frames(PathBuf),
    /// Written only if a picture comes. It is special if the user has named a link or a device.
    Picture {
        path: PathBuf,
        is_special: bool,
    },
}

impl Sink {
    pub fn create(format: Format, path: &Path) -> Result<Self> {
        let failed = || format!("cannot write {}", path.display());
        Ok(match format {
            Format::Mp4 => Self::Video(File::create(path).with_context(failed)?, path.to_owned()),
            Format::Frames => {
                fs::create_dir_all(path).with_context(failed)?;
                if path.join(frame_name(1)).exists() {
                    bail!(
                        "{} already holds frames; remove them or choose another folder",
                        path.display()
                    );
                }
                Self::Frames(path.to_owned())
            }
            Format::Last => {
                let folder = path
                    .parent()
                    .filter(|folder| !folder.as_os_str().is_empty())
                    .unwrap_or(Path::new("."));
                rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).with_context(failed)?;
                let is_special = path.symlink_metadata().is_ok_and(|file| !file.is_file());
                Self::Picture { path: path.to_owned(), is_special }
            }
        })
    }

    /// The length of the first piece in `bytes` that is of use by itself, if all of it is there.
    fn piece_length(&self, bytes: &[u8]) -> Option<usize> {
        // Both formats are chains of a length and a name. A PNG's length leaves out 12 bytes.
        let (mut at, extra, ends): (_, _, &[&[u8]]) = match self {
            Self::Video(..) => (0, 0, &[b"moov", b"mdat"]),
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

    /// If the disk is full, nothing of `piece` stays.
    fn write(&mut self, number: u64, piece: &[u8]) -> Result<()> {
        let (outcome, path): (io::Result<()>, _) = match self {
            Self::Video(file, path) => {
                let end = file.stream_position();
                (
                    file.write_all(piece)
                        .inspect_err(|_| drop(end.and_then(|end| file.set_len(end)))),
                    path.clone(),
                )
            }
            Self::Frames(folder) => {
                let path = folder.join(frame_name(number));
                (files::replace(&path, piece), path)
            }
            Self::Picture { path, is_special: true } => (fs::write(&path, piece), path.clone()),
            Self::Picture { path, .. } => (files::replace(path, piece), path.clone()),
        };
        outcome.with_context(|| format!("cannot write {}", path.display()))
    }
}

fn frame_name(number: u64) -> String {
    format!("{number:06}.png")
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
        let response = client.send(Method::POST, &path, Vec::new()).await?;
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
        let mut stop = pin!(async {
            stop.await;
            // If this fails, the recording has ended or is about to.
            let _ = self.client.send(Method::DELETE, &self.location, Vec::new()).await;
            std::future::pending::<()>().await;
        });
        let (mut buffer, mut pieces) = (Vec::new(), 0);
        loop {
            let frame = tokio::select! {
                frame = self.body.frame() => frame,
                () = &mut stop => None,
            };
            let Some(frame) = frame else { return Ok(pieces) };
            let frame = frame
                .ok()
                .context("virtgpud broke off the recording; what came until then is saved")?;
            buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            while let Some(length) = sink.piece_length(&buffer) {
                pieces += 1;
                sink.write(pieces, buffer.drain(..length).as_slice())?;
            }
        }
    }
}
