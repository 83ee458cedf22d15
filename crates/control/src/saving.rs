//! The client's side of saving a VM into a file, and of restoring it from there.

use std::fs::File;
use std::sync::mpsc::{self, RecvTimeoutError};

use anyhow::{Context, Result};
use axum::body::Body;
use axum::http::{Request, header};
use futures_util::TryStreamExt;
use futures_util::io::AllowStdIo;
use http_body_util::BodyExt;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncRead;
use tokio_util::compat::FuturesAsyncWriteCompatExt;
use tokio_util::io::{ReaderStream, StreamReader};
use virtgpud_base::output::Destination;
use virtgpud_saved::{
    self as saved, HANDOVER_PROTOCOL, PIECE_BYTES, Reader, Record, SavedVm, Writer,
};

use super::Client;
use crate::limits::SYNC_PAUSE;

const SAVE_ROUTE: &str = "/v1/save";

/// How far the saving or the migration of a VM has come.
#[derive(Clone, Copy, Default)]
pub struct SaveProgress {
    pub bytes: u64,
    /// The size of the guest's memory. Of that, only what has been used is saved.
    pub memory_bytes: u64,
}

impl SaveProgress {
    /// Counts a record, and returns the new figures.
    pub(super) fn after(&mut self, record: &Record) -> Self {
        if let Record::Machine(machine) = record {
            self.memory_bytes = machine.memory_bytes;
        }
        self.bytes += record.bulk_bytes();
        *self
    }
}

impl Client {
    /// Saves the VM in a file that only this user can read, and has it go on.
    pub async fn save_copy(
        &self,
        path: &Destination,
        on_progress: impl Fn(SaveProgress),
    ) -> Result<()> {
        let mut file = path.create_private().with_context(|| path.cannot_write())?;
        sync_beside(&file.file, path, self.write_copy(&file.file, path, on_progress)).await?;
        file.publish_durably().with_context(|| path.cannot_write())
    }

    /// Writes the VM into a `file` that will be published at `path`, and has it go on.
    pub async fn write_copy(
        &self,
        file: &File,
        path: &Destination,
        on_progress: impl Fn(SaveProgress),
    ) -> Result<()> {
        let response = self.exchange(Request::post(SAVE_ROUTE), Body::empty()).await?;
        let body = response.into_body().into_data_stream().map_err(std::io::Error::other);
        store(&mut Reader::new(StreamReader::new(body)), file, path, on_progress).await
    }

    /// Saves the VM in a file that only this user can read, and ends it once that is safe on the disk.
    pub async fn save_and_end(
        &self,
        path: &Destination,
        on_progress: impl Fn(SaveProgress),
    ) -> Result<()> {
        let mut file = path.create_private().with_context(|| path.cannot_write())?;
        let (input, out) = tokio::io::split(self.upgrade(SAVE_ROUTE).await?);
        let mut input = Reader::new(input);
        sync_beside(&file.file, path, store(&mut input, &file.file, path, on_progress)).await?;
        file.publish_durably().with_context(|| path.cannot_write())?;
        let mut out = Writer::new(out);
        out.write(&Record::End).await.context("the VM is saved, but may not have ended")?;
        // The backend ends with the VM, and may do so before it has said so.
        let _ = input.expect(Record::End).await;
        Ok(())
    }

    /// Posts to a route whose connection then carries records, and returns that connection.
    pub(super) async fn upgrade(&self, route: &str) -> Result<TokioIo<Upgraded>> {
        let request = Request::post(route)
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, HANDOVER_PROTOCOL);
        let response = self.exchange(request, Body::empty()).await?;
        Ok(TokioIo::new(hyper::upgrade::on(response).await?))
    }

    /// Restores a VM into a QEMU that waits for one.
    pub async fn restore(&self, saved: SavedVm) -> Result<()> {
        let (records, body) = tokio::io::duplex(PIECE_BYTES);
        let body = Body::from_stream(ReaderStream::with_capacity(body, PIECE_BYTES));
        let (sent, answer) =
            tokio::join!(saved.send(records), self.exchange(Request::post("/v1/restore"), body));
        sent?;
        answer.map(drop)
    }

    /// Has a paused VM go on.
    pub async fn resume(&self) -> Result<()> {
        self.act(hyper::Method::POST, "/v1/resume", &()).await
    }
}

/// Checks and writes the records of a VM.
async fn store(
    input: &mut Reader<impl AsyncRead + Unpin>,
    file: &File,
    path: &Destination,
    on_progress: impl Fn(SaveProgress),
) -> Result<()> {
    // Writes block, since to hand each to another thread costs as much as the write itself.
    let mut out = Writer::new(AllowStdIo::new(file).compat_write());
    let mut progress = SaveProgress::default();
    loop {
        let record = match input.read().await {
            Err(saved::Error::CutShort | saved::Error::Io(_)) => {
                anyhow::bail!("virtgpud broke off")
            }
            record => record?,
        };
        out.write(&record).await.with_context(|| path.cannot_write())?;
        if record == Record::End {
            return Ok(());
        }
        on_progress(progress.after(&record));
    }
}

/// Keeps the disk at work on `file` during its `writing`, so that little is left for the last sync.
async fn sync_beside(
    file: &File,
    path: &Destination,
    writing: impl Future<Output = Result<()>>,
) -> Result<()> {
    if !file.metadata()?.is_file() {
        return writing.await;
    }
    let (is_writing, end) = mpsc::channel::<()>();
    let file = file.try_clone()?;
    let syncing = tokio::task::spawn_blocking(move || {
        while end.recv_timeout(SYNC_PAUSE) == Err(RecvTimeoutError::Timeout) {
            file.sync_data()?;
        }
        std::io::Result::Ok(())
    });
    writing.await?;
    drop(is_writing);
    // The kernel reports a failed write to only one sync.
    syncing.await?.with_context(|| path.cannot_write())
}
