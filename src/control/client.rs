//! The client of the control API.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use axum::body::Bytes;
use axum::http::{Method, Request, Response, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;

use super::error::{ApiError, ErrorBody};
use crate::limits::CLIENT_DEADLINE;

pub struct Client {
    socket: PathBuf,
}

impl Client {
    pub fn new(socket: PathBuf) -> Self {
        Self { socket }
    }

    pub async fn get(&self, path: &str) -> Result<Bytes> {
        self.call(Method::GET, path, Bytes::new()).await
    }

    pub async fn put(&self, path: &str, body: &impl serde::Serialize) -> Result<()> {
        self.call(Method::PUT, path, serde_json::to_vec(body)?.into()).await.map(drop)
    }

    async fn call(&self, method: Method, path: &str, body: Bytes) -> Result<Bytes> {
        let answer = async { read_body(self.send(method, path, body).await?).await };
        tokio::time::timeout(CLIENT_DEADLINE, answer).await.map_err(|_| {
            anyhow!("virtgpud at {} has not answered in {CLIENT_DEADLINE:?}", self.socket.display())
        })?
    }

    /// Sends a request, and turns a refusal into an [`ApiError`].
    async fn send(&self, method: Method, path: &str, body: Bytes) -> Result<Response<Incoming>> {
        let socket = self.socket.display();
        let stream = UnixStream::connect(&self.socket).await.map_err(|cause| {
            anyhow!(
                "cannot reach virtgpud at {socket}: {cause}; is it running with this --control?"
            )
        })?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::HOST, "localhost")
            .header(header::CONTENT_TYPE, "application/json")
            .body(Full::new(body))?;
        let response = sender.send_request(request).await.with_context(|| {
            format!("{socket} did not answer as virtgpud's control socket does")
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = serde_json::from_slice::<ErrorBody>(&read_body(response).await?);
        Err(ApiError::new(status, body.map_or_else(|_| status.to_string(), |body| body.error))
            .into())
    }
}

async fn read_body(response: Response<Incoming>) -> Result<Bytes> {
    Ok(response.into_body().collect().await.context("virtgpud broke off its answer")?.to_bytes())
}
