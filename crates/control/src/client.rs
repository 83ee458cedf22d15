//! The client of the control API.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::body::{Body, Bytes};
use axum::http::request::Builder;
use axum::http::{Method, Request, Response, StatusCode, header};
use futures_util::TryStreamExt;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustix::fs::{Mode, OFlags};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};
use tokio_util::io::ReaderStream;
use virtgpud_base::limits::CHILD_POLL;
use virtgpud_screen::Size;

use crate::limits::{CLIENT_DEADLINE, FILE_PIECE_BYTES, MAX_DURATION};
use crate::requests::{Held, Rebind, RebindAnswer};
use crate::{EncoderInfo, STALE_HEADER, Status, error, list};

/// The path of one of a head's routes. `route` may end in a query, as in `screenshot?cursor=true`.
pub fn head_route(head: usize, route: &str) -> String {
    format!("/v1/heads/{head}/{route}")
}

/// A client of one backend. It makes a new connection for each request.
///
/// When the backend refuses a request, the error downcasts to an [`ApiError`](crate::ApiError),
/// whose `code` tells the cause.
#[derive(Clone)]
pub struct Client {
    socket: PathBuf,
    /// The VM's name, if the user gave a name instead of a socket's path.
    name: Option<String>,
    /// An `O_PATH` descriptor of the socket, which stays valid if its path is removed or replaced.
    pinned: Option<Arc<OwnedFd>>,
}

impl Client {
    /// A client of the backend whose control socket is at `socket`.
    pub fn new(socket: PathBuf) -> Self {
        Self { socket, name: None, pinned: None }
    }

    /// A client of the backend that has `name` in the list of VMs.
    pub fn named(name: &str) -> Self {
        Self { name: Some(name.into()), ..Self::new(list::socket_of(name)) }
    }

    /// A client that reaches the same backend even once its socket has been removed or replaced.
    pub fn pinned(socket: PathBuf) -> Result<Self> {
        let file = rustix::fs::open(&socket, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
            .with_context(|| format!("cannot open {}", socket.display()))?;
        Ok(Self { pinned: Some(file.into()), ..Self::new(socket) })
    }

    async fn connect(&self) -> io::Result<UnixStream> {
        match &self.pinned {
            Some(file) => UnixStream::connect(format!("/proc/self/fd/{}", file.as_raw_fd())).await,
            None => UnixStream::connect(&self.socket).await,
        }
    }

    /// Returns once something listens on the socket, or after `limit`.
    pub async fn wait_for_backend(&self, limit: Duration) {
        let listening = async {
            while self.connect().await.is_err() {
                sleep(CHILD_POLL).await;
            }
        };
        let _ = timeout(limit, listening).await;
    }

    /// The backend's status.
    pub async fn status(&self) -> Result<Status> {
        let body = self.get("/v1/status").await?;
        serde_json::from_slice(&body).context("the backend is of another version")
    }

    /// The body of the answer to `GET path`.
    pub async fn get(&self, path: &str) -> Result<Bytes> {
        self.call(Method::GET, path, Vec::new(), Duration::ZERO).await
    }

    /// A PNG of what `head` shows, and whether that picture is stale.
    pub async fn screenshot(&self, head: usize, cursor: bool) -> Result<(Bytes, bool)> {
        let path = head_route(head, &format!("screenshot?cursor={cursor}"));
        self.with_deadline(Duration::ZERO, async {
            let response = self.send(Method::GET, &path, Vec::new()).await?;
            let is_stale = response.headers().contains_key(STALE_HEADER);
            Ok((read_body(response).await?, is_stale))
        })
        .await
    }

    /// Moves the VM to another renderer.
    pub async fn rebind(&self, request: &Rebind) -> Result<RebindAnswer> {
        let body = serde_json::to_vec(request)?;
        let answer = self.call(Method::POST, "/v1/rebind", body, MAX_DURATION).await?;
        Ok(serde_json::from_slice(&answer)?)
    }

    /// Plugs a monitor with this `mode` into `head`, or with `None` unplugs it.
    pub async fn set_monitor(&self, head: usize, mode: Option<Size>) -> Result<()> {
        let route = mode.map_or("unplug".into(), |size| format!("plug?size={size}"));
        self.call(Method::POST, &head_route(head, &route), Vec::new(), Duration::ZERO)
            .await
            .map(drop)
    }

    /// Lets go of all keys and buttons that scripts hold.
    pub async fn release_all(&self) -> Result<()> {
        let nothing_named = serde_json::to_vec(&Held::default())?;
        self.call(Method::POST, "/v1/release", nothing_named, Duration::ZERO).await.map(drop)
    }

    /// Sends `body` as JSON, and waits for as long as the guest takes to act on it.
    pub async fn act(
        &self,
        method: Method,
        path: &str,
        body: &impl serde::Serialize,
    ) -> Result<()> {
        self.call(method, path, serde_json::to_vec(body)?, MAX_DURATION).await.map(drop)
    }

    /// Records the first head's picture as a video of one moment, and returns what has encoded that.
    pub async fn try_encoder(&self) -> Result<EncoderInfo> {
        let path = head_route(0, "recordings?duration=0&size=640x360");
        self.call(Method::POST, &path, Vec::new(), Duration::ZERO).await?;
        self.status().await?.video_encoder.context("the backend names no encoder")
    }

    /// Sends a request, and returns the body of its answer.
    ///
    /// `expected` is how long the request asks the backend to take, such as a wait's timeout.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
        expected: Duration,
    ) -> Result<Bytes> {
        self.with_deadline(expected, async {
            read_body(self.send(method, path, body).await?).await
        })
        .await
    }

    /// Posts the first `size` bytes of `file`, as fast as the backend takes them. `on_progress` gets
    /// the length of each piece.
    pub async fn upload(
        &self,
        path: &str,
        file: impl AsyncRead + Send + 'static,
        size: u64,
        on_progress: impl Fn(u64) + Send + 'static,
    ) -> Result<()> {
        let pieces = ReaderStream::with_capacity(file.take(size), FILE_PIECE_BYTES);
        let pieces = pieces.inspect_ok(move |piece| on_progress(piece.len() as u64));
        let request = Request::post(path).header(header::CONTENT_LENGTH, size);
        self.exchange(request, Body::from_stream(pieces)).await.map(drop)
    }

    /// Fails if `answer` takes [`CLIENT_DEADLINE`] longer than `expected`.
    pub(super) async fn with_deadline<T>(
        &self,
        expected: Duration,
        answer: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        timeout(expected + CLIENT_DEADLINE, answer)
            .await
            .map_err(|_| anyhow!("virtgpud at {} does not answer", self.socket.display()))?
    }

    /// Sends a request with no deadline, and returns as soon as the answer's headers have come.
    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<Response<Incoming>> {
        self.exchange(Request::builder().method(method).uri(path), body.into()).await
    }

    /// Sends a request, and turns an answer that is no success into an error.
    pub(super) async fn exchange(
        &self,
        request: Builder,
        body: Body,
    ) -> Result<Response<Incoming>> {
        let socket = self.socket.display();
        let stream = self.connect().await.map_err(|cause| match &self.name {
            Some(name) if list::is_dead(&cause) => list::missing(name),
            _ => anyhow!(
                "cannot reach virtgpud at {socket}: {cause}; is it running with this --control?"
            ),
        })?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection.with_upgrades());
        let request = request.header(header::HOST, "localhost").header(header::TE, "trailers");
        let request = request.body(body)?;
        let response = sender.send_request(request).await.with_context(|| {
            format!("{socket} did not answer as virtgpud's control socket does")
        })?;
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        Err(error::from_response(status, &read_body(response).await?))
    }
}

async fn read_body(response: Response<Incoming>) -> Result<Bytes> {
    Ok(response.into_body().collect().await.context("virtgpud broke off its answer")?.to_bytes())
}
