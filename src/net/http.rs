//! Serving HTTP on one connection.

use std::io;

use axum::Router;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use log::debug;
use tokio::time::timeout;

use super::Stream;
use super::tls::TlsAcceptor;
use crate::limits::{HTTP_BUFFER_BYTES, REQUEST_DEADLINE};

pub async fn secure(stream: Stream, tls: Option<TlsAcceptor>) -> io::Result<Stream> {
    let Some(tls) = tls else { return Ok(stream) };
    Ok(Box::new(timeout(REQUEST_DEADLINE, tls.accept(stream)).await??))
}

pub async fn serve_connection(stream: Stream, routes: Router) {
    let connection = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .max_buf_size(HTTP_BUFFER_BYTES)
        .header_read_timeout(REQUEST_DEADLINE)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
        .with_upgrades();
    if let Err(error) = connection.await {
        debug!("an HTTP connection ended: {error}");
    }
}
