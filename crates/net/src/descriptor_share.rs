//! Keeping connections to their share of the process's descriptors, so that a crowd locks nobody else out.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::limits::DESCRIPTOR_SHARES;
use crate::stream::Stream;

/// Counts the open connections of one or more listeners.
#[derive(Clone, Default)]
pub struct DescriptorShare(Arc<AtomicU64>);

impl DescriptorShare {
    /// Whether one more connection fits. The limit is read each time, since `prlimit` may change it while we run.
    pub(crate) fn has_room(&self) -> bool {
        let open = self.0.load(Relaxed);
        getrlimit(Resource::Nofile).current.is_none_or(|limit| open < limit / DESCRIPTOR_SHARES)
    }

    /// Counts `stream` for as long as it is open, whatever it is wrapped in.
    pub(crate) fn count(&self, stream: Stream) -> Stream {
        self.0.fetch_add(1, Relaxed);
        Box::new(Counted { stream, share: self.clone() })
    }
}

/// A stream that counts against a share until it is dropped.
struct Counted {
    stream: Stream,
    share: DescriptorShare,
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.share.0.fetch_sub(1, Relaxed);
    }
}

impl AsyncRead for Counted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        out: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, out)
    }
}

impl AsyncWrite for Counted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
