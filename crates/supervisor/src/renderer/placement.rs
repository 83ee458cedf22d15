//! Deciding when a running VM moves, and where to: at a user's word, off a drained GPU, from the CPU to a GPU
//! that has room again, and after the loss of its GPU.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, bail};
use log::{info, warn};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use virtgpud_control::requests::{Rebind, RebindChoice};
use virtgpud_host::{GpuName, Place, Pool, RendererChoice, Vacancies};
use virtgpud_ipc::AsyncSender;
use virtgpud_ipc::console::Event;
use virtgpud_ipc::renderer::VulkanChoice;

use super::moving::Move;
use crate::limits::REVIEW_INTERVAL;

/// Where a VM renders, and the wishes that have led there.
#[derive(Clone)]
pub struct Binding {
    pub pool: Pool,
    pub place: Place,
}

/// A user's request, and the console that waits for the answer.
pub type RebindCall = (Rebind, AsyncSender<Event>);

/// Makes one move after another.
pub struct Mover<'a> {
    binding: &'a RefCell<Binding>,
    moves: mpsc::Sender<Move>,
    vacancies: Vacancies,
    /// The time between two reviews. It grows while moves fail, since each starts a renderer.
    interval: Duration,
    /// Why the last review has not led to a move, which is logged once.
    last_problem: String,
}

/// Which of the places that the user allows are worth a move.
#[derive(Clone, Copy)]
enum Scope {
    Anywhere,
    OnlyGpus,
}

impl Binding {
    /// Whether the pool chooses the GPU, and so may choose another.
    fn is_free(&self) -> bool {
        let preferences = &self.pool.preferences;
        preferences.gpu.is_none()
            && matches!(preferences.choice, RendererChoice::Auto | RendererChoice::Gpu)
    }

    fn may_move_unasked(&self) -> bool {
        self.is_free() && (self.place.gpu().is_some() || self.place.awaits_gpu)
    }

    /// Asks the pool for a new place, which is on none of the GPUs in `avoided`.
    async fn elsewhere(&self, scope: Scope, avoided: Vec<String>) -> Result<Self> {
        let mut pool = self.pool.clone();
        if let Scope::OnlyGpus = scope {
            pool.preferences.choice = RendererChoice::Gpu;
        }
        let place = spawn_blocking(move || pool.place(&avoided)).await??;
        let mut next = Self { pool: self.pool.clone(), place };
        // A host that has had a GPU for the VM may have one again.
        next.place.awaits_gpu |=
            next.is_free() && next.place.gpu().is_none() && self.may_move_unasked();
        Ok(next)
    }
}

/// Leases another GPU after the loss of one. The pool decides as it did at first.
pub async fn replace_lost_gpu(binding: &RefCell<Binding>) -> Result<()> {
    binding.borrow_mut().place.lease = None;
    let lost = binding.borrow().clone();
    let mut next = lost.elsewhere(Scope::Anywhere, Vec::new()).await?;
    // A screen without Vulkan is better than none.
    if next.place.options.apis.vulkan == VulkanChoice::Needed {
        next.place.options.apis.vulkan = VulkanChoice::IfAvailable;
    }
    binding.replace(next);
    Ok(())
}

impl<'a> Mover<'a> {
    pub fn new(binding: &'a RefCell<Binding>, moves: mpsc::Sender<Move>) -> Self {
        let (vacancies, last_problem) = Default::default();
        Self { binding, moves, vacancies, interval: *REVIEW_INTERVAL.start(), last_problem }
    }

    pub async fn run(mut self, mut rebinds: mpsc::Receiver<RebindCall>) -> Infallible {
        loop {
            let may_move_unasked = self.binding.borrow().may_move_unasked();
            tokio::select! {
                Some((request, console)) = rebinds.recv() => {
                    let outcome = self.rebind(request).await;
                    console.post(&Event::Rebound(outcome.map_err(|cause| format!("{cause:#}"))));
                    self.interval = *REVIEW_INTERVAL.start();
                }
                () = sleep(self.interval), if may_move_unasked => self.review().await,
                else => std::future::pending().await,
            }
        }
    }

    /// Carries out a user's request, whose choice then takes the place of that from the VM's start.
    async fn rebind(&self, request: Rebind) -> Result<Duration> {
        let mut wish = self.binding.borrow().clone();
        let is_on_usable_gpu =
            wish.place.lease.is_some() && !wish.place.is_gone() && !wish.place.is_drained();
        let preferences = &mut wish.pool.preferences;
        let stays = match (request.gpu, request.renderer) {
            (Some(id), _) => {
                preferences.gpu = Some(GpuName::Id(id));
                false
            }
            (None, Some(choice)) => {
                preferences.gpu = None;
                preferences.choice = match choice {
                    RebindChoice::Auto => RendererChoice::Auto,
                    RebindChoice::Gpu => RendererChoice::Gpu,
                    RebindChoice::Software => RendererChoice::Software,
                };
                wish.place.options.reason = "where it was before `rebind`".into();
                is_on_usable_gpu && wish.is_free()
            }
            (None, None) if wish.place.is_drained() && !wish.is_free() => {
                bail!(
                    "it was given its GPU by name; `virtgpud rebind --renderer auto` lets it leave"
                )
            }
            (None, None) => is_on_usable_gpu || wish.place.gpu().is_none(),
        };
        if stays { self.move_to(wish).await } else { self.find_place(wish, Scope::Anywhere).await }
    }

    /// Moves the VM if its GPU is drained, or if it waits for a GPU and one has room.
    async fn review(&mut self) {
        let wish = self.binding.borrow().clone();
        let failure = if wish.place.is_drained() {
            self.find_place(wish, Scope::Anywhere).await.err()
        } else if wish.place.awaits_gpu && self.has_vacancy(wish.pool.preferences.vms_per_gpu).await
        {
            self.find_place(wish, Scope::OnlyGpus).await.err()
        } else {
            None
        };
        let Some(cause) = failure else {
            self.interval = *REVIEW_INTERVAL.start();
            return;
        };
        self.interval = (2 * self.interval).min(*REVIEW_INTERVAL.end());
        let problem = format!("{cause:#}");
        if problem != self.last_problem {
            warn!("the VM should move, and cannot: {problem}");
            self.last_problem = problem;
        }
    }

    async fn has_vacancy(&mut self, limit: u32) -> bool {
        let mut vacancies = std::mem::take(&mut self.vacancies);
        let looked = spawn_blocking(move || (vacancies.any(limit), vacancies)).await;
        let has_vacancy;
        (has_vacancy, self.vacancies) = looked.unwrap_or_default();
        has_vacancy
    }

    /// Tries the places that the pool offers for `wish`, one after another, until the VM is in one.
    async fn find_place(&self, mut wish: Binding, scope: Scope) -> Result<Duration> {
        // The lease is to end with the old renderer.
        wish.place.lease = None;
        let mut refusals = Vec::new();
        let mut avoided = Vec::new();
        loop {
            let next = match wish.elsewhere(scope, avoided.clone()).await {
                Ok(next) => next,
                Err(cause) if refusals.is_empty() => return Err(cause),
                Err(_) => break,
            };
            let gpu = next.place.gpu().map(String::from);
            match self.move_to(next).await {
                Ok(pause) => return Ok(pause),
                Err(cause) => refusals.push(format!("{cause:#}")),
            }
            match gpu {
                Some(gpu) if wish.is_free() => avoided.push(gpu),
                _ => break,
            }
        }
        bail!("{}", refusals.join("; and "))
    }

    async fn move_to(&self, binding: Binding) -> Result<Duration> {
        let name = binding.place.gpu().unwrap_or("the CPU").to_owned();
        let (answer, outcome) = oneshot::channel();
        let _ = self.moves.send(Move { binding, answer }).await;
        match outcome.await? {
            Ok(pause) => {
                info!("the VM has moved to a new renderer on {name}, with a pause of {pause:.0?}");
                Ok(pause)
            }
            Err(cause) => bail!("cannot move to {name}: {cause}"),
        }
    }
}
