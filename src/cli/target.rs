//! How a subcommand finds the running backend.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use virtgpud_control::Client;
use virtgpud_launch::Guest;

#[derive(Args)]
pub struct Target {
    /// The VM, as `virtgpud list` shows it
    #[arg(long, value_parser = virtgpud_control::list::parse_name)]
    pub name: Option<String>,
    /// The backend's control socket, unless --name is given
    #[arg(long, env = "VIRTGPUD_CONTROL", value_name = "PATH", required_unless_present = "name")]
    pub control: Option<PathBuf>,
}

impl Target {
    pub fn client(&self) -> Client {
        let by_socket = || Client::new(self.control.clone().unwrap_or_default());
        self.name.as_deref().map_or_else(by_socket, Client::named)
    }

    /// The guest of `start` or `run` that the backend belongs to.
    pub fn guest(&self) -> Result<Guest> {
        let by_socket = || Guest::at(&self.control.clone().unwrap_or_default());
        self.name.as_deref().map_or_else(by_socket, Guest::named)
    }
}

#[derive(Args)]
pub struct HeadTarget {
    #[command(flatten)]
    pub target: Target,
    /// Which head
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub head: usize,
}

impl HeadTarget {
    /// A client, and the path of one of the head's routes.
    pub fn route(&self, name: &str) -> (Client, String) {
        (self.target.client(), format!("/v1/heads/{}/{name}", self.head))
    }

    pub async fn post(&self, route: &str, body: &impl serde::Serialize) -> Result<()> {
        let (client, path) = self.route(route);
        client.act(axum::http::Method::POST, &path, body).await
    }
}
