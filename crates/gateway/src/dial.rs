//! Connecting to other servers, and asking them over HTTP.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::body::{Body, Bytes};
use axum::http::{Request, Response, Uri, header};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio::time::timeout;
use virtgpud_net::limits::HTTP_BUFFER_BYTES;
use virtgpud_net::tls::Connector;
use virtgpud_net::{MAX_SOCKET_PATH_BYTES, Stream, fits_socket_address, is_local_host, tune};

use crate::limits::DIAL_DEADLINE;

/// Where another server is, and how to connect to it.
#[derive(Clone)]
pub enum Server {
    Unix(PathBuf),
    /// `HOST:PORT`
    Tcp(String),
    Tls {
        /// `HOST:PORT`
        address: String,
        /// The name that the server's certificate must have.
        name: String,
        connector: Connector,
    },
}

impl Server {
    /// The server of a URL. Only this host is spoken to without TLS.
    pub fn of(url: &Uri, tls: impl FnOnce() -> Result<Connector>) -> Result<Self> {
        let host = url.host().with_context(|| format!("{url} is not a whole URL"))?;
        let address = |default_port| format!("{host}:{}", url.port_u16().unwrap_or(default_port));
        match url.scheme_str() {
            Some("https") => {
                Ok(Self::Tls { address: address(443), name: host.into(), connector: tls()? })
            }
            Some("http") if is_local_host(host) => Ok(Self::Tcp(address(80))),
            _ => bail!("{url} must start with https://"),
        }
    }

    /// Opens a connection, within [`DIAL_DEADLINE`].
    pub async fn connect(&self) -> Result<Stream> {
        in_time(async {
            match self {
                Self::Unix(path) => connect_unix(path).await,
                Self::Tcp(address) => connect_tcp(address).await,
                Self::Tls { address, name, connector } => {
                    connector.connect(name, connect_tcp(address).await?).await
                }
            }
        })
        .await
    }

    /// Sends a request on a connection of its own. Its URI becomes the path and the header `Host`.
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>> {
        let uri = std::mem::take(request.uri_mut()).into_parts();
        let host = uri.authority.as_ref().map_or("localhost", |authority| authority.as_str());
        request.headers_mut().insert(header::HOST, host.parse()?);
        *request.uri_mut() = uri.path_and_query.map(Uri::from).unwrap_or_default();
        let mut client = hyper::client::conn::http1::Builder::new();
        let stream = TokioIo::new(self.connect().await?);
        let (mut sender, connection) =
            client.max_buf_size(HTTP_BUFFER_BYTES).handshake(stream).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(sender.send_request(request).await?)
    }

    /// Sends a request and reads the whole answer, of at most `limit` bytes, within [`DIAL_DEADLINE`].
    pub async fn fetch(&self, request: Request<Body>, limit: usize) -> Result<Response<Bytes>> {
        in_time(async {
            let (head, body) = self.send(request).await?.into_parts();
            let body = axum::body::to_bytes(Body::new(body), limit)
                .await
                .map_err(|_| anyhow!("its answer is broken or too long"))?;
            Ok(Response::from_parts(head, body))
        })
        .await
    }
}

async fn connect_unix(path: &Path) -> Result<Stream> {
    ensure!(
        fits_socket_address(path),
        "its socket's path is longer than the {MAX_SOCKET_PATH_BYTES} bytes that Linux allows"
    );
    Ok(Box::new(UnixStream::connect(path).await?))
}

async fn connect_tcp(address: &str) -> Result<Stream> {
    let found = lookup_host(address).await.ok().context("its host's name cannot be looked up")?;
    let found: Vec<_> = found.collect();
    let stream = TcpStream::connect(&found[..]).await?;
    // The connection works without tuning, only less well.
    let _ = tune(&stream);
    Ok(Box::new(stream))
}

/// Does `work`, or fails once it has taken [`DIAL_DEADLINE`].
pub async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(DIAL_DEADLINE, work).await.map_err(|_| anyhow!("it does not answer"))?
}

/// Why another server has failed us, in words for people.
pub fn reason(failure: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in failure.chain() {
        let kind = cause.downcast_ref::<io::Error>().map(io::Error::kind);
        let http = cause.downcast_ref::<hyper::Error>();
        let plain = match kind {
            Some(ErrorKind::ConnectionRefused | ErrorKind::NotFound) => {
                "nothing listens at its address"
            }
            Some(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe) => {
                "it has hung up"
            }
            Some(ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable) => {
                "there is no route to its host"
            }
            Some(ErrorKind::PermissionDenied) => "the gateway is not permitted to connect to it",
            Some(ErrorKind::TimedOut) => "it does not answer",
            _ if http.is_some_and(hyper::Error::is_parse) => "it does not answer in HTTP",
            _ if http.is_some() => "it has hung up",
            _ => {
                parts.push(cause.to_string());
                continue;
            }
        };
        parts.push(plain.into());
        break;
    }
    parts.join(": ")
}
