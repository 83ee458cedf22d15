//! `virtgpud list`

use anyhow::Result;
use futures_util::future::join_all;
use serde::Serialize;
use tokio::time::timeout;
use virtgpud_control::limits::LIST_DEADLINE;
use virtgpud_control::{Client, State, Summary};
use virtgpud_launch::running::{self, RunningVm};

use super::{print, table};

/// List the VMs that are running on this host
#[derive(clap::Args)]
#[command(
    after_help = "A VM of the kind `guest` comes from `run` or `start`, and takes `exec` and `stop`."
)]
pub struct List {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    name: Option<String>,
    /// `guest` for a guest of `run` or `start`, and else `vm`.
    kind: &'static str,
    /// The backend's process. For a guest whose backend cannot be found, the launcher's.
    pid: Option<u32>,
    /// A socket with the VM's control API.
    control: Option<String>,
    /// When a guest was started, in seconds since 1970.
    started: Option<u64>,
    /// A guest's working folder.
    folder: Option<String>,
    #[serde(flatten)]
    summary: Summary,
}

impl List {
    pub async fn run(self) -> Result<()> {
        let rows = join_all(running::all().await.into_iter().map(describe)).await;
        if self.json {
            return print(serde_json::to_string_pretty(&rows)? + "\n");
        }
        let titles = ["NAME", "STATE", "SCREEN", "VIEWERS", "PID", "RENDERER", "KIND", "CONTROL"];
        print(table::format(titles, rows.into_iter().map(cells)))
    }
}

fn cells(row: Row) -> [String; 8] {
    fn or_dash(value: Option<impl ToString>) -> String {
        value.map_or("-".into(), |value| value.to_string())
    }
    let Summary { state, renderer, gpu, size, viewers, .. } = row.summary;
    [
        or_dash(row.name),
        <&str>::from(state).into(),
        or_dash(size),
        or_dash(viewers),
        or_dash(row.pid),
        or_dash(gpu.or(renderer)),
        row.kind.into(),
        or_dash(row.control),
    ]
}

async fn describe(vm: RunningVm) -> Row {
    let guest = vm.guest.map(|(_, description)| description);
    let mut pid = vm.pid.or(guest.as_ref().map(|guest| guest.pid));
    let summary = match &vm.control {
        None => Summary::not_running(State::Unknown, "it has no control socket"),
        Some(socket) => match timeout(LIST_DEADLINE, Client::new(socket.clone()).status()).await {
            Ok(Ok(status)) => {
                pid.get_or_insert(status.pid);
                Summary::from(&status)
            }
            Ok(Err(cause)) => Summary::not_running(State::Unreachable, cause),
            Err(_) => Summary::not_running(State::Unreachable, "it does not answer"),
        },
    };
    Row {
        name: vm.name,
        kind: if guest.is_some() { "guest" } else { "vm" },
        pid,
        control: vm.control.map(|socket| socket.display().to_string()),
        started: guest.as_ref().map(|guest| guest.started),
        folder: guest.map(|guest| guest.folder),
        summary,
    }
}
