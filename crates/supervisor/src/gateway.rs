//! Keeping a gateway running, and reading its files for it: at the start, at each SIGHUP, and when its
//! certificate has been renewed.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use log::{info, warn};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::sleep;
use virtgpud_base::sys::SystemdNotifier;
use virtgpud_control::ProcessStatus;
use virtgpud_ipc::gateway::{Order, Settings, Setup, Started};
use virtgpud_ipc::{AsyncReceiver, AsyncSender, Role};
use virtgpud_net::tls::Identity;
use virtgpud_net::{Address, BoundSocket, SocketFiles, SocketMode};
use virtgpud_sandbox::Mode;

use super::child::{Backoff, Child, silence};
use crate::limits::{CONSOLE_BACKOFF, PING_INTERVAL};

/// What cannot change while it runs.
pub struct GatewayPlan {
    pub listen: Address,
    pub socket_mode: SocketMode,
    pub state: PathBuf,
    pub sandbox: Mode,
}

/// What can.
#[derive(Clone)]
pub struct GatewaySettings {
    pub settings: Settings,
    /// The files of the certificate chain and its key, if the user has given them.
    pub certificate: Option<[PathBuf; 2]>,
}

impl GatewaySettings {
    /// The same with the certificate that the files hold now, if that is another.
    fn renewed(&self) -> Result<Option<Self>> {
        let Some([chain, key]) = &self.certificate else { return Ok(None) };
        // A pipe can be read only once.
        if !chain.is_file() || !key.is_file() {
            return Ok(None);
        }
        let identity = Some(Identity::load(chain, key)?);
        if identity == self.settings.identity {
            return Ok(None);
        }
        let mut renewed = self.clone();
        renewed.settings.identity = identity;
        Ok(Some(renewed))
    }
}

struct Running {
    child: Child,
    orders: AsyncSender<Order>,
    answers: AsyncReceiver<Started>,
}

/// Serves until a signal. `load` reads the settings from their files. `publish` is told the
/// settings and the bound address at the start, and again after each reload.
pub async fn run_gateway(
    plan: GatewayPlan,
    load: impl Fn() -> Result<GatewaySettings>,
    publish: impl Fn(&Settings, &Address),
) -> Result<()> {
    super::until_signal(async {
        let mut hangup = signal(SignalKind::hangup())?;
        let mut current = load()?;
        let mut files = SocketFiles::new(plan.socket_mode);
        let socket = BoundSocket::bind(&plan.listen, &mut files)?;
        // The sandbox can only open a folder that exists.
        for cause in virtgpud_control::list::folders()
            .iter()
            .filter_map(|it| virtgpud_control::list::make(it).err())
        {
            warn!("VMs of this host may be missed: {cause:#}");
        }
        let settings = &current.settings;
        let mut gateway = start(&plan, &socket, settings).await;
        gateway.as_ref().map_err(|cause| anyhow!("{cause:#}"))?;
        let address = socket.tcp.map_or(plan.listen.clone(), Address::Tcp);
        let publish_url = |settings: &Settings| publish(settings, &address);
        publish_url(settings);
        let site = settings.site.as_ref().map(|site| site.url.clone());
        let site = site.unwrap_or_else(|| socket.site(settings.identity.is_some()));
        // Whoever started us may have closed stdout.
        let _ = writeln!(std::io::stdout(), "{site}/");
        info!("the gateway listens on {}", socket.name);
        SystemdNotifier::connect().announce();

        let (mut backoff, mut status) =
            (Backoff::new(Role::Gateway, CONSOLE_BACKOFF), ProcessStatus::default());
        loop {
            let (child, cause) = match gateway {
                Ok(mut running) => {
                    let cause = running.serve(&mut hangup, &mut current, &load, &publish_url).await;
                    (Some(running.child), cause)
                }
                Err(cause) => (None, format!("did not start: {cause:#}")),
            };
            sleep(backoff.after(child.as_ref(), cause, &mut status)).await;
            gateway = start(&plan, &socket, &current.settings).await;
        }
    })
    .await
}

async fn start(plan: &GatewayPlan, socket: &BoundSocket, settings: &Settings) -> Result<Running> {
    let setup = Setup {
        socket: socket.try_clone()?,
        state: plan.state.clone(),
        lists: virtgpud_control::list::folders(),
        sandbox: plan.sandbox,
        settings: settings.clone(),
    };
    let (near, far) = virtgpud_ipc::pair()?;
    let (mut child, (orders, mut answers)) =
        (Child::start(Role::Gateway, (setup, far))?, near.split_async()?);
    match answers.receive().await {
        Ok(Started(outcome)) => {
            outcome.map(|()| Running { child, orders, answers }).map_err(anyhow::Error::msg)
        }
        Err(_) => Err(anyhow!("the gateway {}", child.end_after_hangup().await)),
    }
}

impl Running {
    /// Returns when the gateway has ended, with what became of it.
    async fn serve(
        &mut self,
        hangup: &mut Signal,
        current: &mut GatewaySettings,
        load: impl Fn() -> Result<GatewaySettings>,
        on_change: impl Fn(&Settings),
    ) -> String {
        let mut renewal_failure = None;
        loop {
            let new = tokio::select! {
                _ = hangup.recv() => {
                    load().inspect_err(|cause| warn!("the old settings still hold: {cause:#}")).ok()
                }
                () = sleep(PING_INTERVAL) => {
                    let renewed = current.renewed();
                    let failure = renewed.as_ref().err().map(|cause| format!("{cause:#}"));
                    if let Some(cause) = failure.as_ref().filter(|_| failure != renewal_failure) {
                        warn!("the old certificate still holds: {cause}");
                    }
                    renewal_failure = failure;
                    renewed.unwrap_or_default()
                }
                _ = self.answers.receive() => break,
            };
            let order =
                new.as_ref().map_or(Order::Ping, |it| Order::Reload(it.settings.clone().into()));
            self.orders.post(&order);
            let answer = tokio::select! {
                answer = self.answers.receive() => answer,
                cause = silence() => {
                    self.child.end().await;
                    return format!("failed: {cause}");
                }
            };
            match (new, answer) {
                (_, Err(_)) => break,
                (None, _) => {}
                (_, Ok(Started(Err(cause)))) => warn!("the old settings still hold: {cause}"),
                (Some(new), _) => {
                    *current = new;
                    on_change(&current.settings);
                    info!("read the settings again");
                }
            }
        }
        self.child.end_after_hangup().await
    }
}
