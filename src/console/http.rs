//! Serving HTTP on one connection.

use axum::Router;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use log::debug;

use crate::limits::REQUEST_DEADLINE;
use crate::net::Stream;

pub async fn serve_connection(stream: Stream, routes: Router) {
    let connection = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_DEADLINE)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
        .with_upgrades();
    if let Err(error) = connection.await {
        debug!("an HTTP connection ended: {error}");
    }
}
