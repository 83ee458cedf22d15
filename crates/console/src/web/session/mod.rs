//! A page's session: its input for the guest, and news of the VM.

mod controls;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod pastes;

use std::sync::Arc;

use anyhow::Result;
use axum::Extension;
use axum::extract::{State, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::response::Response;
use log::warn;
use tokio::sync::mpsc;
use tokio::time::sleep;
use virtgpud_control::limits::MAX_TEXT_BYTES;
use virtgpud_net::Peer;
use virtgpud_viewer::limits::PAGE_BEAT;
use virtgpud_viewer::{Event, Link, socket};

use self::controls::Controls;
pub use self::pastes::Pastes;
use super::Server;
use super::access::ViewOnly;
use crate::agent::Giver;
use crate::limits::CLIPBOARD_GAP;

pub async fn serve(
    State(server): State<Arc<Server>>,
    Extension(peer): Extension<Peer>,
    ViewOnly(view_only): ViewOnly,
    upgrade: WebSocketUpgrade,
) -> Result<Response, (StatusCode, &'static str)> {
    let place = server.sessions.clone().try_acquire_owned();
    let place = place.map_err(|_| (StatusCode::SERVICE_UNAVAILABLE, "too many pages are open"))?;
    let upgrade = socket::limit(upgrade, MAX_TEXT_BYTES);
    Ok(upgrade.on_upgrade(async move |socket| {
        let _presence = (!view_only).then(|| server.guest.agent.note_presence(Giver::Page));
        let (page, events) = mpsc::channel(1);
        let (guest, pastes) = (server.guest.clone(), server.pastes.clone());
        let mut controls = Controls::new(guest, server.options.clipboard, pastes, page.clone());
        let handle = move |request| {
            if !view_only {
                controls.handle(request);
            }
            Ok(())
        };
        let outcome = tokio::select! {
            outcome = Link::run(socket, events, handle) => outcome,
            outcome = describe(&server, view_only, &page) => outcome,
            outcome = announce_copies(&server, &page), if !view_only => outcome,
            outcome = announce_pastes(&server, &page), if !view_only => outcome,
            outcome = announce_stop(&server, &page) => outcome,
        };
        if let Err(error) = outcome {
            warn!("closed the page of {peer}: {error:#}");
        }
        drop(place);
    }))
}

async fn describe(server: &Server, view_only: bool, page: &mpsc::Sender<Event>) -> Result<()> {
    let (input, mut known) = (&server.guest.input, None);
    let (name, characters) = (input.layout_name().to_string(), Some(input.characters()));
    page.send(Event::Layout { name, characters }).await?;
    loop {
        // If the device has gone, the backend is stopping, and the page has yet to hear of that.
        if let Ok(about) = server.about(view_only).await
            && known.replace(about.clone()).as_ref() != Some(&about)
        {
            page.send(Event::About(about)).await?;
        }
        sleep(PAGE_BEAT).await;
    }
}

async fn announce_copies(server: &Server, page: &mpsc::Sender<Event>) -> Result<()> {
    let mut copies = server.guest.agent.guest_copies();
    loop {
        page.send(Event::Copied { types: copies.next().await }).await?;
        sleep(CLIPBOARD_GAP).await;
    }
}

/// The page holds its keys back after a paste, until it hears of this.
async fn announce_pastes(server: &Server, page: &mpsc::Sender<Event>) -> Result<()> {
    let agent = &server.guest.agent;
    let mut pastes = agent.pastes();
    loop {
        pastes.changed().await?;
        if agent.catch_up().await.is_ok() {
            page.send(Event::Pasted).await?;
        }
    }
}

/// The page hangs up once it has read that.
async fn announce_stop(server: &Server, page: &mpsc::Sender<Event>) -> Result<()> {
    server.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await?;
    page.send(Event::Stopped).await?;
    std::future::pending().await
}
