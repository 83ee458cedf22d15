//! `/websockify`: one head's picture, as RFB over a WebSocket.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Query, State, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use virtgpud_net::Peer;
use virtgpud_viewer::socket;

use super::Server;
use crate::credentials::Security;
use crate::limits::MAX_CLIPBOARD_BYTES;
use crate::session::Role;
use crate::vnc::Applicant;

/// The longest RFB message from a viewer: a ClientCutText, with its header of 8 bytes.
const MAX_MESSAGE_BYTES: usize = MAX_CLIPBOARD_BYTES + 8;

#[derive(Deserialize)]
pub struct HeadQuery {
    #[serde(default)]
    head: usize,
}

/// Hands the WebSocket to the VNC front end.
pub async fn serve(
    State(server): State<Arc<Server>>,
    Extension(peer): Extension<Peer>,
    Query(HeadQuery { head }): Query<HeadQuery>,
    role: Role,
    upgrade: WebSocketUpgrade,
) -> Response {
    if head >= server.sessions.grant(role).view().screens().count() {
        return (StatusCode::NOT_FOUND, "there is no such head").into_response();
    }
    let Some(permit) = server.sessions.admit(peer, true) else {
        return (StatusCode::SERVICE_UNAVAILABLE, "there are too many connections").into_response();
    };
    let upgrade = socket::limit(upgrade, MAX_MESSAGE_BYTES).protocols(["binary"]);
    upgrade.on_upgrade(async move |websocket| {
        let (stream, pump) = socket::bridge(websocket, peer);
        // The token has done the job of a password, and HTTPS that of VeNCrypt.
        let security = Security::default();
        let applicant = Applicant { peer, head, role };
        tokio::join!(server.vnc.serve(stream, applicant, &security, permit), pump);
    })
}
