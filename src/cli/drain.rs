//! `virtgpud gpus drain` and `undrain`

use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::{Instant, sleep};
use virtgpud_base::limits::CHILD_POLL;
use virtgpud_config::values;
use virtgpud_control::Client;
use virtgpud_control::requests::Rebind;
use virtgpud_host::{Holder, HostGpu, Leases, drain};
use virtgpud_launch::{note, running};

/// Move all VMs off a GPU, and keep new ones off it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  virtgpud gpus drain 0000:03:00.0")]
pub struct Drain {
    /// The GPU, as `virtgpud gpus` names it
    #[arg(value_name = "ID")]
    gpu: String,
    /// How long to wait for VMs that have no control socket within reach, and so leave by themselves
    #[arg(long, value_name = "DURATION", value_parser = values::duration, default_value = "30s")]
    timeout: Duration,
}

/// Let VMs use a drained GPU again
#[derive(clap::Args)]
pub struct Undrain {
    /// The GPU, as `virtgpud gpus` names it
    #[arg(value_name = "ID")]
    gpu: String,
}

impl Drain {
    pub async fn run(self) -> Result<()> {
        let gpu = find(&self.gpu)?;
        drain::mark(&gpu.id)?;
        let refused = move_reachable_vms(&gpu.id).await?;
        let deadline = Instant::now() + self.timeout;
        while holders(&gpu)?.len() > refused && Instant::now() < deadline {
            sleep(10 * CHILD_POLL).await;
        }
        let left: Vec<_> = holders(&gpu)?.iter().map(Holder::to_string).collect();
        if !left.is_empty() {
            bail!("{} takes no new VMs, but still has {}", gpu.id, left.join(", "));
        }
        super::print(format!("{0} is empty; `virtgpud gpus undrain {0}` gives it back.\n", gpu.id))
    }
}

impl Undrain {
    pub fn run(self) -> Result<()> {
        drain::unmark(&find(&self.gpu)?.id)
    }
}

fn find(id: &str) -> Result<HostGpu> {
    virtgpud_host::find_by_id(virtgpud_host::gpus(), id).with_context(|| id.to_owned())
}

fn holders(gpu: &HostGpu) -> Result<Vec<Holder>> {
    match gpu.open() {
        Ok((device, file)) => Ok(Leases::new(&device, file).holders()),
        Err(problem) if problem.rules_out_everyone() => Ok(Vec::new()),
        Err(problem) => Err(problem).context("cannot see which VMs it has"),
    }
}

/// Asks each VM on `gpu` to move, one at a time, and says how that went. Returns how many have not.
async fn move_reachable_vms(gpu: &str) -> Result<usize> {
    let mut refused = 0;
    for client in running::all().await.into_iter().filter_map(|vm| vm.control).map(Client::new) {
        let Ok(status) = client.status().await else { continue };
        if status.renderer.gpu.as_deref() != Some(gpu) {
            continue;
        }
        let vm = Holder { pid: status.pid, name: status.name };
        match client.rebind(&Rebind::default()).await {
            Ok(answer) => super::print(format!("{vm}: {}\n", super::rebind::describe(&answer)))?,
            Err(cause) => {
                note(format_args!("{vm}: {cause:#}"));
                refused += 1;
            }
        }
    }
    Ok(refused)
}
