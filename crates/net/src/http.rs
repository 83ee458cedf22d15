//! Serving HTTP on one connection.

use std::io;

use axum::{Extension, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use log::debug;
use tokio::time::timeout;

use crate::limiter::Permit;
use crate::limits::{HTTP_BUFFER_BYTES, REQUEST_DEADLINE};
use crate::peer::Peer;
use crate::stream::Stream;
use crate::tls::TlsAcceptor;

/// Serves a connection that anybody could have made, until it ends or is evicted. Its requests
/// carry the [`Peer`] and a [`Protector`](crate::Protector).
pub async fn serve_untrusted(
    stream: Stream,
    peer: Peer,
    permit: Permit,
    tls: Option<TlsAcceptor>,
    routes: Router,
) {
    // A layer on `routes` itself would copy every route for each connection.
    let routes = Router::new().fallback_service(routes);
    let routes = routes.layer(Extension(peer)).layer(Extension(permit.protector()));
    permit
        .hold_during(async {
            match accept_tls(stream, tls).await {
                Ok(stream) => serve_connection(stream, routes).await,
                Err(error) => debug!("no TLS with {peer}: {error}"),
            }
        })
        .await;
}

async fn accept_tls(stream: Stream, tls: Option<TlsAcceptor>) -> io::Result<Stream> {
    let Some(tls) = tls else { return Ok(stream) };
    Ok(Box::new(timeout(REQUEST_DEADLINE, tls.accept(stream)).await??))
}

/// Serves HTTP/1 on `stream` until the client leaves or upgrades the connection.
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
