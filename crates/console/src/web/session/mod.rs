//! A page's session: its input for the guest, and news of the VM.

mod controls;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod previews;

use std::sync::Arc;

use anyhow::Result;
use axum::Extension;
use axum::extract::{State, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::response::Response;
use log::warn;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};
use virtgpud_control::limits::MAX_TEXT_BYTES;
use virtgpud_net::Peer;
use virtgpud_viewer::limits::PAGE_BEAT;
use virtgpud_viewer::{Event, run_session, socket};

use self::controls::Controls;
use super::Server;
use crate::agent::ClipboardSource;
use crate::limits::{CLIPBOARD_GAP, RECORDING_NOTICE_GAP};
use crate::session::{Control, Rights};

/// `/session`: serves one page until it leaves.
pub async fn serve(
    State(server): State<Arc<Server>>,
    Extension(peer): Extension<Peer>,
    rights: Rights,
    upgrade: WebSocketUpgrade,
) -> Result<Response, (StatusCode, &'static str)> {
    let Ok(permit) = server.pages.clone().try_acquire_owned() else {
        return Err((StatusCode::SERVICE_UNAVAILABLE, "too many pages are open"));
    };
    let upgrade = socket::limit(upgrade, MAX_TEXT_BYTES);
    Ok(upgrade.on_upgrade(async move |socket| {
        let _presence =
            rights.paster().map(|paster| paster.agent().note_presence(ClipboardSource::Page));
        let (page, events) = mpsc::channel(1);
        let control = rights.control().ok();
        let mut controls = control
            .map(|control| Controls::new(control.clone(), server.pastes.clone(), page.clone()));
        let (note_input, last_input) = watch::channel(Instant::now());
        // The requests of a view-only page are dropped.
        let handle = move |request| {
            if let Some(controls) = &mut controls {
                controls.handle(request);
                note_input.send_replace(Instant::now());
            }
            Ok(())
        };
        let outcome = tokio::select! {
            outcome = run_session(socket, events, handle) => outcome,
            outcome = describe(&rights, &page) => outcome,
            outcome = previews::send(rights.view().screens(), last_input, &page) => outcome,
            outcome = announce_clipboard(control, &page) => outcome,
            outcome = announce_stop(&server, &page) => outcome,
        };
        if let Err(error) = outcome {
            warn!("closed the page of {peer}: {error:#}");
        }
        drop(permit);
    }))
}

/// Tells the page the keyboard layout, and then each change in the description of the VM.
async fn describe(rights: &Rights, page: &mpsc::Sender<Event>) -> Result<()> {
    let view = rights.view();
    let layout = Event::Layout { name: view.layout_name(), characters: Some(view.characters()) };
    page.send(layout).await?;
    let mut last_sent = None;
    let mut recording = view.sound().map(|sound| sound.recording());
    loop {
        // If the device has gone, the backend is stopping, and the page has yet to hear of that.
        if let Ok(about) = rights.about().await
            && last_sent.as_ref() != Some(&about)
        {
            last_sent = Some(about.clone());
            page.send(Event::About(about)).await?;
        }
        // The page sends its microphone only once it knows that the guest records, so that must not wait.
        let recording_changes = async {
            recording.as_mut()?.changed().await.ok()?;
            sleep(RECORDING_NOTICE_GAP).await;
            Some(())
        };
        tokio::select! {
            () = sleep(PAGE_BEAT) => {}
            Some(()) = recording_changes => {}
        }
    }
}

/// Tells the page when the guest copies or pastes. A view-only page hears of neither.
async fn announce_clipboard(control: Option<&Control>, page: &mpsc::Sender<Event>) -> Result<()> {
    let Some(control) = control else { return std::future::pending().await };
    tokio::select! {
        outcome = announce_copies(control, page) => outcome,
        outcome = announce_pastes(control, page) => outcome,
    }
}

async fn announce_copies(control: &Control, page: &mpsc::Sender<Event>) -> Result<()> {
    let mut copies = control.guest_copies();
    loop {
        page.send(Event::Copied { types: copies.next().await }).await?;
        sleep(CLIPBOARD_GAP).await;
    }
}

/// After a paste, the page holds its keys back until it hears that the guest has the clipboard.
async fn announce_pastes(control: &Control, page: &mpsc::Sender<Event>) -> Result<()> {
    let mut pastes = control.guest_pastes();
    loop {
        pastes.changed().await?;
        if control.wait_for_agent().await.is_ok() {
            page.send(Event::Pasted).await?;
        }
    }
}

/// Tells the page when the backend stops. The page then hangs up, which ends the session.
async fn announce_stop(server: &Server, page: &mpsc::Sender<Event>) -> Result<()> {
    server.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await?;
    page.send(Event::Stopped).await?;
    std::future::pending().await
}
