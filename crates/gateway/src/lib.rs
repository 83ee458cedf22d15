//! The gateway process: many machines' consoles behind one login.
//!
//! `web` serves browsers, `login` finds out who they are, and `access` what they may do. `machines`
//! knows what there is; `backend` and `vnc` connect a page to one of them. `records` is what
//! it keeps on disk, in `store` and `audit`, which `virtgpud gateway user` and `share` change too.

mod access;
pub mod audit;
mod backend;
mod cached;
mod dial;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod kubernetes;
mod limits;
mod login;
mod machines;
pub mod records;
pub mod rights;
mod sieve;
pub mod store;
pub mod url;
mod vnc;
mod web;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use log::{error, warn};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use virtgpud_base::sync::lock;
use virtgpud_ipc::gateway::{Order, Settings, Setup, Started};
use virtgpud_ipc::{Endpoint, Role};
use virtgpud_net::tls::TlsAcceptor;
use virtgpud_net::{DescriptorShare, Listener, tls};
use virtgpud_sandbox::{Access, Calls, Profile};

pub use self::login::password;
use self::login::{Pacer, Provider};
pub use self::machines::Machines;
use self::records::Records;
use crate::limits::POD_POLL;

/// Where the C library reads how to look up a host's name. The others are where `/etc/resolv.conf`
/// may lead. They are folders, since Landlock's rule for a file is void once that file is replaced.
const RESOLVER_FOLDERS: [&str; 5] =
    ["/etc", "/run/NetworkManager", "/run/connman", "/run/resolvconf", "/run/systemd/resolve"];

pub struct Gateway {
    config: Mutex<Arc<Config>>,
    records: Records,
    pacer: Pacer,
    channels: web::Channels,
    pages: vnc::Pages,
}

/// The settings, and what is made from them. New settings replace all of it at once.
pub struct Config {
    settings: Settings,
    tls: Option<TlsAcceptor>,
    machines: Machines,
    provider: Option<Arc<Provider>>,
}

impl Config {
    fn new(settings: Settings, lists: &[PathBuf]) -> Result<Arc<Self>> {
        let provider = settings.openid.clone().map(Provider::new).transpose();
        Ok(Arc::new(Self {
            tls: settings.identity.as_ref().map(tls::Identity::acceptor).transpose()?,
            machines: Machines::new(&settings.sources, lists)?,
            provider: provider.context("[openid] is wrong")?.map(Arc::new),
            settings,
        }))
    }
}

impl Gateway {
    fn new(config: Arc<Config>, records: Records) -> Arc<Self> {
        Arc::new(Self {
            config: Mutex::new(config),
            records,
            pacer: Pacer::default(),
            channels: Default::default(),
            pages: Default::default(),
        })
    }

    fn config(&self) -> Arc<Config> {
        lock(&self.config).clone()
    }

    async fn reload(self: &Arc<Self>, settings: Settings, lists: &[PathBuf]) -> Result<()> {
        *lock(&self.config) = Config::new(settings, lists)?;
        let gateway = self.clone();
        if let Err(cause) = spawn_blocking(move || gateway.end_unsupported()).await? {
            error!("links that have ended may work again under other settings: {cause:#}");
        }
        Ok(())
    }

    /// A Pod cannot start before the gateway has seen it, and has filled in its Secret.
    async fn poll_pods(self: Arc<Self>) {
        loop {
            self.config().machines.pods(POD_POLL).await;
            sleep(POD_POLL).await;
        }
    }
}

pub fn main() -> Result<()> {
    let (setup, channel) =
        virtgpud_ipc::join_supervisor::<(Setup, Endpoint<Started, Order>)>(Role::Gateway)?;
    let answer = |outcome: Result<()>| Started(outcome.map_err(|cause| format!("{cause:#}")));
    virtgpud_base::sync::block_on(async {
        let ((answers, mut orders), lists) = (channel.split_async()?, setup.lists.clone());
        let gateway = match start(setup) {
            Ok(gateway) => gateway,
            Err(cause) => {
                answers.post(&answer(Err(cause)));
                return Ok(answers.flushed().await?);
            }
        };
        answers.post(&answer(Ok(())));
        while let Ok(order) = orders.receive().await {
            answers.post(&answer(match order {
                Order::Reload(settings) => gateway.reload(*settings, &lists).await,
                Order::Ping => Ok(()),
            }));
        }
        Ok(())
    })
}

fn start(Setup { socket, state, lists, sandbox, settings }: Setup) -> Result<Arc<Gateway>> {
    // Password hashes would otherwise leave 100 MiB behind.
    virtgpud_base::sys::keep_no_large_blocks();
    tls::load_system_roots();
    let mut profile = Profile {
        calls: vec![Calls::Accepting, Calls::Connecting, Calls::Storing],
        files: Vec::new(),
    };
    profile.allow(Access::Write, [&state]);
    profile.allow(Access::List, &lists);
    profile.allow(Access::Read, RESOLVER_FOLDERS);
    profile.allow(Access::Read, settings.sources.kubernetes.as_ref().map(|it| &it.account));
    for gap in profile.enter(sandbox)?.gaps {
        warn!("the sandbox does not confine {gap}");
    }

    let gateway = Gateway::new(Config::new(settings, &lists)?, Records::open(&state)?);
    gateway.records.audit.write(audit::Entry::new("start"))?;
    gateway.records.store.reserve()?;
    gateway.end_unsupported()?;
    tokio::spawn(gateway.clone().poll_pods());
    tokio::spawn(web::listen(gateway.clone(), Listener::new(socket, DescriptorShare::default())?));
    Ok(gateway)
}
