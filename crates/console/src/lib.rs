//! The console process: VNC, the web viewer and the control API.
//!
//! It parses what viewers send, and holds their credentials. It has no guest memory, opens no file
//! and makes no connection. If it dies, the supervisor starts another on the same sockets.
//!
//! Its modules form layers, and none imports from a layer above its own:
//!
//! | Layer | Modules |
//! |---|---|
//! | Front ends | `vnc` and `web` for viewers; `api` for scripts, with `status` and `capture` |
//! | Serving a viewer | `session` admits it and holds its rights; `stream` plans, paces and encodes its picture, with `h264` and `encoders` for video |
//! | The guest | `guest`, which bundles `device`, `screens`, `input`, `agent`, `resize`, `sound` and `qmp` |

mod agent;
mod api;
mod boot_screen;
mod calls;
mod capture;
mod credentials;
mod device;
mod downloads;
mod encoders;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod guest;
#[cfg(feature = "h264")]
mod h264;
mod input;
mod limits;
mod qmp;
mod resize;
mod screens;
mod session;
mod sound;
mod startup;
mod status;
mod stream;
mod supervisor;
mod tasks;
mod vnc;
mod web;

use std::sync::Arc;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use virtgpud_base::sync::block_on;
use virtgpud_ipc::console::{LayoutName, Request, STOP_SIGNAL, Setup};
use virtgpud_ipc::{Endpoint, Role, is_hangup, join_supervisor};

#[cfg(feature = "h264")]
pub use self::h264::OpenH264;
use self::input::Layout;
use self::startup::Started;
use self::supervisor::Supervisor;
use self::tasks::Tasks;

/// Checks that a console could start with this keyboard layout.
pub fn check_layout(name: &LayoutName) -> Result<()> {
    Layout::check(name)
}

/// Runs the console, in a child of the supervisor, until it is told to stop or one of its tasks ends.
/// A failure to start is reported to the supervisor, and not returned.
pub fn main() -> Result<()> {
    let (setup, channel) = join_supervisor::<(Setup, _)>(Role::Console)?;
    block_on(async {
        let mut tasks = Tasks::new();
        let (requests, events) = Endpoint::split_async(channel)?;
        let supervisor = Arc::new(Supervisor::new(requests.clone()));
        let mut stop = signal(SignalKind::from_raw(STOP_SIGNAL.as_raw()))?;
        let started = tokio::select! {
            started = startup::start(setup, &supervisor, &mut tasks) => started,
            _ = stop.recv() => return Ok(()),
        };
        let Started { credentials, web } = match started {
            Ok(started) => started,
            Err(cause) => {
                requests.post(&Request::Started(Err(format!("{cause:#}"))));
                return Ok(requests.flushed().await?);
            }
        };
        requests.post(&Request::Started(Ok(())));
        tasks.spawn(supervisor.listen(events, credentials));
        tokio::select! {
            _ = stop.recv() => {}
            ended = tasks.join_next() => match ended.transpose()? {
                Some(Err(error)) if !is_hangup(&error) => return Err(error.into()),
                // The device or the supervisor has gone, and the backend ends with either.
                _ => {}
            },
        }
        web.announce_stop().await;
        Ok(())
    })
}
