//! Keeping a gateway running, and reading its files for it: at the start, and at each SIGHUP.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use log::{info, warn};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::sleep;

use super::child::{Backoff, Child, silence};
use crate::control::ProcessStatus;
use crate::ipc::gateway::{Order, Settings, Setup, Started};
use crate::ipc::{self, AsyncReceiver, AsyncSender, Role};
use crate::limits::{CONSOLE_BACKOFF, PING_INTERVAL};
use crate::net::{Address, BoundSocket, SocketFiles, SocketMode};
use crate::sandbox::Mode;
use crate::sys::SystemdNotifier;

/// What cannot change while it runs.
pub struct GatewayPlan {
    pub listen: Address,
    pub socket_mode: SocketMode,
    pub state: PathBuf,
    pub sandbox: Mode,
}

struct Running {
    child: Child,
    orders: AsyncSender<Order>,
    answers: AsyncReceiver<Started>,
}

/// Serves until a signal. `load` reads the settings from their files.
pub async fn run_gateway(plan: GatewayPlan, load: impl Fn() -> Result<Settings>) -> Result<()> {
    super::until_signal(async {
        let (mut hangup, mut settings) = (signal(SignalKind::hangup())?, load()?);
        let mut files = SocketFiles::new(plan.socket_mode);
        let socket = BoundSocket::bind(&plan.listen, &mut files)?;
        // The sandbox can only open a folder that exists.
        for cause in crate::list::folders().iter().filter_map(|it| crate::list::make(it).err()) {
            warn!("VMs of this host may be missed: {cause:#}");
        }
        let mut gateway = start(&plan, &socket, &settings).await;
        gateway.as_ref().map_err(|cause| anyhow!("{cause:#}"))?;
        let site = settings.sites.first().map(|site| site.text.clone());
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
                    let cause = running.serve(&mut hangup, &mut settings, &load).await;
                    (Some(running.child), cause)
                }
                Err(cause) => (None, format!("did not start: {cause:#}")),
            };
            sleep(backoff.after(child.as_ref(), cause, &mut status)).await;
            gateway = start(&plan, &socket, &settings).await;
        }
    })
    .await
}

async fn start(plan: &GatewayPlan, socket: &BoundSocket, settings: &Settings) -> Result<Running> {
    let setup = Setup {
        socket: socket.try_clone()?,
        state: plan.state.clone(),
        lists: crate::list::folders(),
        sandbox: plan.sandbox,
        settings: settings.clone(),
    };
    let (near, far) = ipc::pair()?;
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
        current: &mut Settings,
        load: impl Fn() -> Result<Settings>,
    ) -> String {
        loop {
            let order = tokio::select! {
                _ = hangup.recv() => match load() {
                    Ok(settings) => Order::Reload(settings.into()),
                    Err(cause) => {
                        warn!("the old settings still hold: {cause:#}");
                        continue;
                    }
                },
                () = sleep(PING_INTERVAL) => Order::Ping,
                _ = self.answers.receive() => break,
            };
            self.orders.post(&order);
            let answer = tokio::select! {
                answer = self.answers.receive() => answer,
                cause = silence() => {
                    self.child.end().await;
                    return format!("failed: {cause}");
                }
            };
            match (order, answer) {
                (_, Err(_)) => break,
                (Order::Ping, _) => {}
                (_, Ok(Started(Err(cause)))) => warn!("the old settings still hold: {cause}"),
                (Order::Reload(settings), _) => {
                    *current = *settings;
                    info!("read the settings again");
                }
            }
        }
        self.child.end_after_hangup().await
    }
}
