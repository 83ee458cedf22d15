//! Keeping a gateway running, and reading its files for it: at the start, at each SIGHUP, and when its
//! certificate has been renewed.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use log::{info, warn};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::sleep;
use virtgpud_base::sys::SystemdNotifier;
use virtgpud_control::{ProcessStatus, list};
use virtgpud_ipc::gateway::{Order, Settings, Setup, Started};
use virtgpud_ipc::{AsyncReceiver, AsyncSender, Role};
use virtgpud_net::tls::CertificateFiles;
use virtgpud_net::{Address, BoundSocket, SocketFiles, SocketMode};
use virtgpud_sandbox::Mode;

use crate::certificate_watch::CertificateWatch;
use crate::child::Child;
use crate::limits::{CONSOLE_BACKOFF, PING_INTERVAL};
use crate::restart::{Backoff, ping_timeout};
use crate::signals::until_signal;

/// The settings of a gateway that cannot change while it runs.
pub struct GatewayPlan {
    pub listen: Address,
    pub socket_mode: SocketMode,
    pub state: PathBuf,
    pub sandbox: Mode,
}

/// The settings of a gateway that are read again at each SIGHUP.
#[derive(Clone)]
pub struct GatewaySettings {
    pub settings: Settings,
    /// The files of the certificate chain and its key, if the user has given them.
    pub certificate: Option<CertificateFiles>,
}

/// A gateway that has started, and the channel to it.
struct RunningGateway {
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
    until_signal(async {
        let mut hangup = signal(SignalKind::hangup())?;
        let mut current = load()?;
        let mut files = SocketFiles::new(plan.socket_mode);
        let socket = BoundSocket::bind(&plan.listen, &mut files)?;
        // The sandbox can only open a folder that exists.
        for folder in list::folders() {
            if let Err(cause) = list::make(&folder) {
                warn!("VMs of this host may be missed: {cause:#}");
            }
        }
        let settings = &current.settings;
        // Only the first gateway's failure to start ends the supervisor.
        let mut gateway = Ok(start(&plan, &socket, settings).await?);
        let address = socket.tcp.map_or(plan.listen.clone(), Address::Tcp);
        let publish_url = |settings: &Settings| publish(settings, &address);
        publish_url(settings);
        let site = match &settings.site {
            Some(site) => site.url.clone(),
            None => socket.site(settings.identity.is_some()),
        };
        // Whoever started us may have closed stdout.
        let _ = writeln!(std::io::stdout(), "{site}/");
        info!("the gateway listens on {}", socket.name);
        SystemdNotifier::connect().announce();

        let mut backoff = Backoff::new(Role::Gateway, CONSOLE_BACKOFF);
        let mut status = ProcessStatus::default();
        loop {
            let (child, cause) = match gateway {
                Ok(mut running) => {
                    let cause = running.serve(&mut hangup, &mut current, &load, &publish_url).await;
                    (Some(running.child), cause)
                }
                Err(cause) => (None, format!("did not start: {cause:#}")),
            };
            sleep(backoff.record_failure(child.as_ref(), cause, &mut status)).await;
            gateway = start(&plan, &socket, &current.settings).await;
        }
    })
    .await
}

async fn start(
    plan: &GatewayPlan,
    socket: &BoundSocket,
    settings: &Settings,
) -> Result<RunningGateway> {
    let setup = Setup {
        socket: socket.try_clone()?,
        state: plan.state.clone(),
        lists: list::folders(),
        sandbox: plan.sandbox,
        settings: settings.clone(),
    };
    let (near, far) = virtgpud_ipc::pair()?;
    let mut child = Child::start(Role::Gateway, (setup, far))?;
    let (orders, mut answers) = near.split_async()?;
    match answers.receive().await {
        Ok(Started(Ok(()))) => Ok(RunningGateway { child, orders, answers }),
        Ok(Started(Err(cause))) => Err(anyhow!(cause)),
        Err(_) => Err(anyhow!("the gateway {}", child.end_after_hangup().await)),
    }
}

impl RunningGateway {
    /// Pings the gateway, and passes new settings on to it. Returns when it has ended, with what
    /// became of it.
    async fn serve(
        &mut self,
        hangup: &mut Signal,
        current: &mut GatewaySettings,
        load: impl Fn() -> Result<GatewaySettings>,
        on_change: impl Fn(&Settings),
    ) -> String {
        let mut watch = CertificateWatch::default();
        loop {
            let new_settings = tokio::select! {
                _ = hangup.recv() => {
                    load().inspect_err(|cause| warn!("the old settings still hold: {cause:#}")).ok()
                }
                () = sleep(PING_INTERVAL) => with_renewed_certificate(current, &mut watch),
                // The gateway only speaks when asked, so this is its hang-up.
                _ = self.answers.receive() => break,
            };
            self.orders.post(&match &new_settings {
                Some(new) => Order::Reload(Box::new(new.settings.clone())),
                None => Order::Ping,
            });
            let answer = tokio::select! {
                answer = self.answers.receive() => answer,
                cause = ping_timeout() => {
                    self.child.end().await;
                    return format!("failed: {cause}");
                }
            };
            let Ok(Started(outcome)) = answer else { break };
            let Some(new_settings) = new_settings else { continue };
            match outcome {
                Ok(()) => {
                    *current = new_settings;
                    watch = CertificateWatch::default();
                    on_change(&current.settings);
                    info!("read the settings again");
                }
                Err(cause) => warn!("the old settings still hold: {cause}"),
            }
        }
        self.child.end_after_hangup().await
    }
}

/// A copy of `current` with the certificate that its files hold now, if that is a new one.
fn with_renewed_certificate(
    current: &GatewaySettings,
    watch: &mut CertificateWatch,
) -> Option<GatewaySettings> {
    let files = current.certificate.as_ref()?;
    let identity = watch.poll(files, current.settings.identity.as_ref()?)?;
    let mut renewed = current.clone();
    renewed.settings.identity = Some(identity);
    Some(renewed)
}
