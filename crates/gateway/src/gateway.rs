//! What all of a gateway's requests share, and replacing its settings while it runs.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use log::error;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use virtgpud_base::sync::lock;
use virtgpud_ipc::gateway::Settings;
use virtgpud_net::Site;
use virtgpud_net::tls::{Identity, TlsAcceptor};

use crate::channel::Channels;
use crate::limits::POD_POLL;
use crate::login::{Pacer, Provider};
use crate::machines::Machines;
use crate::policy::Policy;
use crate::records::Records;
use crate::vnc;

/// The state of a running gateway.
pub struct Gateway {
    config: Mutex<Arc<LiveConfig>>,
    pub records: Records,
    pub pacer: Pacer,
    pub channels: Channels,
    pub pages: vnc::Pages,
}

/// The settings, and what is built from them. New settings replace all of it at once.
pub struct LiveConfig {
    pub settings: Settings,
    /// `None` for plain HTTP.
    pub tls: Option<TlsAcceptor>,
    pub machines: Machines,
    pub provider: Option<Arc<Provider>>,
}

impl LiveConfig {
    /// `lists` are the folders in which this host's backends announce themselves.
    pub fn new(settings: Settings, lists: &[PathBuf]) -> Result<Arc<Self>> {
        let tls = settings.identity.as_ref().map(Identity::acceptor).transpose()?;
        let machines = Machines::new(&settings.sources, lists)?;
        let provider = match settings.openid.clone() {
            Some(openid) => Some(Arc::new(Provider::new(openid).context("[openid] is wrong")?)),
            None => None,
        };
        Ok(Arc::new(Self { settings, tls, machines, provider }))
    }

    pub fn policy(&self) -> Policy<'_> {
        Policy::new(&self.settings)
    }

    /// Whether browsers come over HTTPS, to us or to a proxy.
    pub fn is_secure(&self) -> bool {
        self.tls.is_some() || self.settings.site.as_ref().is_some_and(Site::is_https)
    }
}

impl Gateway {
    pub fn new(config: Arc<LiveConfig>, records: Records) -> Arc<Self> {
        Arc::new(Self {
            config: Mutex::new(config),
            records,
            pacer: Pacer::default(),
            channels: Channels::default(),
            pages: vnc::Pages::default(),
        })
    }

    /// The settings that hold now.
    pub fn config(&self) -> Arc<LiveConfig> {
        lock(&self.config).clone()
    }

    /// Takes new settings. If they are unusable, the old ones still hold.
    pub async fn reload(self: &Arc<Self>, settings: Settings, lists: &[PathBuf]) -> Result<()> {
        *lock(&self.config) = LiveConfig::new(settings, lists)?;
        let gateway = self.clone();
        if let Err(cause) = spawn_blocking(move || gateway.end_unsupported()).await? {
            error!("links that have ended may work again under other settings: {cause:#}");
        }
        Ok(())
    }

    /// Removes the logins and links that the settings no longer allow, so that they stay ended under
    /// later settings. If there are any, it waits for the disk.
    pub fn end_unsupported(&self) -> Result<()> {
        let config = self.config();
        if config.policy().find_unsupported(&self.records.store.current()).is_empty() {
            return Ok(());
        }
        self.records.change(|state, journal| {
            config.policy().end_unsupported(state, journal);
            Ok(())
        })
    }

    /// Lists the Pods for ever, even while nobody asks. A Pod cannot start before the gateway has
    /// seen it, and has filled in its Secret.
    pub async fn poll_pods(self: Arc<Self>) {
        loop {
            self.config().machines.pods(POD_POLL).await;
            sleep(POD_POLL).await;
        }
    }
}
