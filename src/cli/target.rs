//! How a command finds the VM that it is meant for.

use std::path::PathBuf;

use anyhow::{Result, bail};
use axum::http::Method;
use clap::Args;
use virtgpud_config::file::Mistake;
use virtgpud_control::list::parse_name;
use virtgpud_control::{Client, head_route};
use virtgpud_launch::Guest;
use virtgpud_launch::running::{self, RunningVm};

const HEADING: &str = "Choosing the VM";
const SAY_WHICH: &str =
    "say which VM, with --name NAME, --control PATH or the variable VIRTGPUD_CONTROL";

#[derive(Args)]
pub struct Target {
    /// The VM's name, as `virtgpud list` shows it
    #[arg(long, value_parser = parse_name, help_heading = HEADING)]
    name: Option<String>,
    /// The VM's control socket, unless --name is given
    #[arg(long, env = "VIRTGPUD_CONTROL", value_name = "PATH", help_heading = HEADING)]
    control: Option<PathBuf>,
}

impl Target {
    fn is_given(&self) -> bool {
        self.name.is_some() || self.control.is_some()
    }

    /// The VM's control API, for a command that acts. Such a command never guesses its VM.
    pub fn client(&self) -> Result<Client> {
        match (&self.name, &self.control) {
            (Some(name), _) => Ok(Client::named(name)),
            (None, Some(socket)) => Ok(Client::new(socket.clone())),
            (None, None) => Err(no_target()),
        }
    }

    /// The VM's control API, for a command that only looks. If the user has named no VM, and just one
    /// is running, it is that one.
    pub async fn client_to_look(&self) -> Result<Client> {
        if self.is_given() {
            return self.client();
        }
        match only_vm().await?.control {
            Some(socket) => Ok(Client::new(socket)),
            None => bail!("the VM has no control socket; start it with --name or --control"),
        }
    }

    /// The guest of `start` or `run`, for a command that acts.
    pub fn guest(&self) -> Result<Guest> {
        match (&self.name, &self.control) {
            (Some(name), _) => Guest::named(name),
            (None, Some(socket)) => Guest::at(socket),
            (None, None) => Err(no_target()),
        }
    }

    /// The guest of `start` or `run`, chosen as [`Self::client_to_look`] chooses.
    pub async fn guest_to_look(&self) -> Result<Guest> {
        if self.is_given() {
            return self.guest();
        }
        match only_vm().await?.guest {
            Some((guest, _)) => Ok(guest),
            None => bail!("the VM that is running is not a guest of `start` or `run`"),
        }
    }
}

fn no_target() -> anyhow::Error {
    Mistake(format!("{SAY_WHICH}; `virtgpud list` shows those that are running")).into()
}

async fn only_vm() -> Result<RunningVm> {
    let mut vms = running::all().await;
    match vms.len() {
        1 => Ok(vms.remove(0)),
        0 => bail!(Mistake(format!("`virtgpud list` shows no VM; start one, or {SAY_WHICH}"))),
        count => bail!(Mistake(format!("`virtgpud list` shows {count} VMs; {SAY_WHICH}"))),
    }
}

// A VM, and one of its heads.
#[derive(Args)]
pub struct HeadTarget {
    #[command(flatten)]
    pub vm: Target,
    /// Which of the VM's heads, counting from 0
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub head: usize,
}

impl HeadTarget {
    /// The path of one of the head's routes in the control API.
    pub fn route(&self, name: &str) -> String {
        head_route(self.head, name)
    }

    pub async fn post(&self, route: &str, body: &impl serde::Serialize) -> Result<()> {
        self.vm.client()?.act(Method::POST, &self.route(route), body).await
    }
}
