//! `virtgpud list`

use std::path::PathBuf;

use anyhow::Result;
use futures_util::future::join_all;
use serde::Serialize;
use tokio::time::timeout;
use virtgpud_control::limits::LIST_DEADLINE;
use virtgpud_control::{Client, State, Summary, list};

use super::table;

/// List this host's running VMs that have a name
#[derive(clap::Args)]
pub struct List {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    name: String,
    pid: Option<u32>,
    /// A socket with its control API.
    control: String,
    #[serde(flatten)]
    summary: Summary,
}

impl List {
    pub async fn run(self) -> Result<()> {
        let rows = join_all(list::all(&list::folders()).into_iter().map(describe)).await;
        if self.json {
            return super::print(serde_json::to_string_pretty(&rows)? + "\n");
        }
        fn shown(value: Option<impl ToString>) -> String {
            value.map_or("-".into(), |value| value.to_string())
        }
        let cells = rows.into_iter().map(|Row { name, pid, summary, .. }| {
            let Summary { state, renderer, gpu, size, viewers, .. } = summary;
            [
                name,
                <&str>::from(state).into(),
                shown(size),
                shown(viewers),
                shown(pid),
                shown(gpu.or(renderer)),
            ]
        });
        super::print(table::format(
            ["NAME", "STATE", "SCREEN", "VIEWERS", "PID", "RENDERER"],
            cells,
        ))
    }
}

async fn describe((name, socket): (String, PathBuf)) -> Row {
    let control = socket.display().to_string();
    let (pid, summary) = match timeout(LIST_DEADLINE, Client::new(socket).status()).await {
        Ok(Ok(status)) => (Some(status.pid), Summary::from(&status)),
        Ok(Err(cause)) => (None, Summary::not_running(State::Unreachable, cause)),
        Err(_) => (None, Summary::not_running(State::Unreachable, "it does not answer")),
    };
    Row { name, pid, control, summary }
}
