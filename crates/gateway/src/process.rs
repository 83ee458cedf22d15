//! The gateway's process: entering its sandbox, and following the supervisor's orders.

use std::sync::Arc;

use anyhow::Result;
use log::warn;
use virtgpud_ipc::gateway::{Order, Setup, Started};
use virtgpud_ipc::{Endpoint, Role};
use virtgpud_net::{DescriptorShare, Listener, tls};
use virtgpud_sandbox::{Access, Calls, Profile};

use crate::audit::Entry;
use crate::gateway::{Gateway, LiveConfig};
use crate::records::Records;
use crate::web;

/// `/etc` is where the C library reads how to look up a host's name. The others are where
/// `/etc/resolv.conf` may lead. They are folders, since Landlock's rule for a file is void once that
/// file is replaced.
const RESOLVER_FOLDERS: [&str; 5] =
    ["/etc", "/run/NetworkManager", "/run/connman", "/run/resolvconf", "/run/systemd/resolve"];

/// Runs the gateway until its supervisor has gone.
pub fn main() -> Result<()> {
    let (setup, channel) =
        virtgpud_ipc::join_supervisor::<(Setup, Endpoint<Started, Order>)>(Role::Gateway)?;
    let answer = |outcome: Result<()>| Started(outcome.map_err(|cause| format!("{cause:#}")));
    virtgpud_base::sync::block_on(async {
        let (answers, mut orders) = channel.split_async()?;
        let lists = setup.lists.clone();
        let gateway = match start(setup) {
            Ok(gateway) => gateway,
            Err(cause) => {
                answers.post(&answer(Err(cause)));
                return Ok(answers.flushed().await?);
            }
        };
        answers.post(&answer(Ok(())));
        while let Ok(order) = orders.receive().await {
            let outcome = match order {
                Order::Reload(settings) => gateway.reload(*settings, &lists).await,
                Order::Ping => Ok(()),
            };
            answers.post(&answer(outcome));
        }
        Ok(())
    })
}

/// Enters the sandbox, and spawns the tasks that serve.
fn start(setup: Setup) -> Result<Arc<Gateway>> {
    let Setup { socket, state, lists, sandbox, settings } = setup;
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
    profile
        .allow(Access::Read, settings.sources.kubernetes.as_ref().map(|cluster| &cluster.account));
    for gap in profile.enter(sandbox)?.gaps {
        warn!("the sandbox does not confine {gap}");
    }

    let gateway = Gateway::new(LiveConfig::new(settings, &lists)?, Records::open(&state)?);
    gateway.records.audit.write(Entry::new("start"))?;
    gateway.records.store.reserve()?;
    gateway.end_unsupported()?;
    tokio::spawn(gateway.clone().poll_pods());
    let listener = Listener::new(socket, DescriptorShare::default())?;
    tokio::spawn(web::listen(gateway.clone(), listener));
    Ok(gateway)
}
