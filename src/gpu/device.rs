//! What each command does.

use std::sync::Arc;
use std::sync::mpsc::TryRecvError;
use std::time::Instant;

use super::aperture::{Answer, Aperture, Mappings};
use super::contexts::{Contexts, check_stream};
use super::edid::edid;
use super::fences::{Fence, Fences};
use super::handle::Stats;
use super::reply::{Error, Reply, Result};
use super::request::{Command, CursorCommand, NO_CAPSET, VirglCommand};
use super::resources::Resources;
use super::scanouts::Scanouts;
use super::state::{State, StateError};
use crate::display::{Hub, Monitors, Size};
use crate::render::{Api, CAPSET_VENUS, Capset, Direction, Renderer, Timeline, Transfer};
use crate::virtio::Memory;

pub struct Device {
    resources: Resources,
    contexts: Contexts,
    scanouts: Scanouts,
    monitors: Arc<Monitors>,
    mappings: Mappings,
    /// The blob that the VMM has been asked to map.
    mapping: Option<(u32, Answer)>,
    fences: Arc<Fences>,
    /// OpenGL has been given work since its last fence.
    renderer_is_busy: bool,
    flushes: u64,
    transfer_bytes: u64,
}

impl Device {
    pub fn new(
        renderer: Option<Box<dyn Renderer>>,
        max_memory: u64,
        hub: Arc<Hub>,
        monitors: Arc<Monitors>,
        fences: Arc<Fences>,
    ) -> Self {
        Self {
            resources: Resources::new(renderer, max_memory),
            contexts: Contexts::default(),
            scanouts: Scanouts::new(hub, monitors.refresh_rate),
            monitors,
            mappings: Mappings::default(),
            mapping: None,
            fences,
            renderer_is_busy: false,
            flushes: 0,
            transfer_bytes: 0,
        }
    }

    pub fn renderer(&mut self) -> Option<&mut dyn Renderer> {
        self.resources.renderer().ok()
    }

    pub fn set_memory(&mut self, memory: Memory) {
        self.resources.set_memory(memory);
    }

    pub fn set_aperture(&mut self, aperture: Option<Arc<dyn Aperture>>) {
        self.mappings.aperture = aperture;
    }

    /// How the last MAP_BLOB has ended, once the VMM has said so.
    pub fn poll_mapping(&mut self) -> Option<Result<()>> {
        let is_mapped = match self.mapping.as_ref()?.1.try_recv() {
            Err(TryRecvError::Empty) => return None,
            answer => answer == Ok(true),
        };
        let (resource, _) = self.mapping.take()?;
        if !is_mapped {
            self.mappings.forget(resource);
            return Some(Err(Error::Unspecified("the VMM did not map the blob")));
        }
        Some(Ok(()))
    }

    /// What a reply that is fenced on `timeline` must wait for.
    pub fn fence(&mut self, timeline: Timeline) -> Option<Fence> {
        let renderer = self.resources.renderer().ok()?;
        match timeline {
            Timeline::Ring { context, .. } if self.contexts.api(context) == Some(Api::Vulkan) => {
                self.fences.create(renderer, timeline)
            }
            _ if std::mem::take(&mut self.renderer_is_busy) => {
                self.fences.create(renderer, Timeline::Global)
            }
            _ => self.fences.latest(Timeline::Global),
        }
    }

    pub fn reset(&mut self) {
        self.mapping = None;
        self.mappings.clear();
        self.fences.abandon(|_| true);
        self.scanouts.reset(&mut self.resources);
        self.contexts.clear(&mut self.resources);
        self.resources.clear();
    }

    pub fn save(&self) -> Result<State, StateError> {
        let resources = self
            .resources
            .save()
            .filter(|_| self.contexts.count() == 0)
            .ok_or(StateError::Not2d)?;
        let heads = self
            .monitors
            .modes()
            .into_iter()
            .enumerate()
            .map(|(head, mode)| self.scanouts.save(head, mode));
        Ok(State { resources, heads: heads.collect() })
    }

    /// The device must be empty, and is so again after a failure.
    pub fn restore(&mut self, State { resources, heads }: State) -> Result<(), StateError> {
        if heads.len() != self.monitors.count() {
            return Err(StateError::Heads(heads.len()));
        }
        let modes: Vec<_> = heads
            .iter()
            .map(|head| head.mode.map(|[width, height]| Size::new(width, height)))
            .collect();
        if modes.iter().flatten().any(|mode| !mode.is_mode()) {
            return Err(StateError::Damaged);
        }
        let outcome = resources
            .into_iter()
            .try_for_each(|resource| self.resources.restore(resource))
            .and_then(|()| {
                (0..).zip(heads).try_for_each(|(head, saved)| {
                    self.scanouts.restore(head, saved, &mut self.resources)
                })
            });
        if let Err(error) = outcome {
            self.reset();
            self.scanouts.blank();
            return Err(error.into());
        }
        for (head, mode) in modes.into_iter().enumerate() {
            mode.map(|mode| self.monitors.set_mode(head, mode));
        }
        Ok(())
    }

    /// Captures what is due, and returns when to call again.
    pub fn refresh(&mut self) -> Option<Instant> {
        self.scanouts.refresh(&mut self.resources)
    }

    pub fn report(&self, stats: &mut Stats) {
        stats.resources = self.resources.count();
        stats.memory_bytes = self.resources.bytes();
        stats.contexts = self.contexts.count();
        stats.flushes = self.flushes;
        stats.captures = self.scanouts.captures();
        stats.pictures = self.scanouts.pictures();
        stats.transfer_bytes = self.transfer_bytes;
    }

    pub fn execute(&mut self, context: u32, command: Command) -> Result<Reply> {
        match command {
            Command::GetDisplayInfo => return Ok(Reply::DisplayInfo(self.monitors.modes())),
            Command::GetEdid { scanout } => return self.edid(scanout),
            Command::GetCapsetInfo { index } => return self.capset_info(index),
            Command::GetCapset { id, version } => return self.capset(id, version),
            Command::Create2d { resource, format, size } => {
                self.resources.create_2d(resource, format, size)?
            }
            Command::Unref { resource } => {
                self.scanouts.before_destroy(resource, &mut self.resources);
                self.resources.destroy(resource)?;
                self.contexts.forget(resource);
                self.mappings.unmap(resource);
            }
            Command::AttachBacking { resource, extents } => {
                self.resources.attach_backing(resource, extents)?
            }
            Command::DetachBacking { resource } => self.resources.detach_backing(resource)?,
            Command::Transfer2d { resource, rect, offset } => {
                self.transfer(0, resource, Direction::ToHost, Transfer::flat(rect, offset, 0))?;
            }
            Command::SetScanout { scanout, resource, rect, layout } => {
                self.scanouts.set(
                    self.head(scanout)?,
                    resource,
                    rect,
                    layout,
                    &mut self.resources,
                )?;
            }
            Command::Flush { resource, rect } => {
                if self.scanouts.flush(resource, rect, &mut self.resources)? {
                    // A fence sends the drawing so far to the GPU, where the window's waits behind it.
                    self.fence(Timeline::Global);
                }
                self.flushes += 1;
            }
            Command::CreateGuestBlob { resource, size, extents } => {
                self.resources.create_guest_blob(resource, size, extents)?
            }
            Command::MapBlob { resource, offset } => {
                let memory = self.resources.shared_memory(resource)?;
                let caching = memory.caching;
                self.mapping = Some((resource, self.mappings.map(resource, offset, memory)?));
                return Ok(Reply::MapInfo { caching });
            }
            Command::UnmapBlob { resource } => {
                if !self.mappings.unmap(resource) {
                    return Err(Error::Resource(resource, "is not mapped"));
                }
            }
            Command::Virgl(command) => self.execute_virgl(context, command)?,
        }
        Ok(Reply::Done)
    }

    pub fn execute_cursor(&mut self, command: CursorCommand) -> Result<Reply> {
        self.scanouts.set_cursor(self.head(command.scanout)?, command, &mut self.resources)?;
        Ok(Reply::Done)
    }

    fn execute_virgl(&mut self, context: u32, command: VirglCommand) -> Result<()> {
        if let VirglCommand::CreateContext { api: Api::Vulkan, .. } = command {
            self.capsets()?.find(|capset| capset.id == CAPSET_VENUS).ok_or(NO_CAPSET)?;
        }
        let (contexts, resources) = (&mut self.contexts, &mut self.resources);
        match command {
            VirglCommand::CreateContext { api, name } => {
                contexts.create(context, api, &name, resources)
            }
            VirglCommand::DestroyContext => {
                contexts.destroy(context, resources)?;
                self.fences.abandon(|other| other == context);
                Ok(())
            }
            VirglCommand::CreateHostBlob { resource, blob } => {
                contexts.create_blob(context, resource, blob, resources)
            }
            VirglCommand::AttachResource { resource } => {
                contexts.attach(context, resource, resources)
            }
            VirglCommand::DetachResource { resource } => {
                contexts.detach(context, resource, resources)
            }
            VirglCommand::Create3d { resource, texture } => resources.create_3d(resource, texture),
            VirglCommand::Transfer3d { resource, direction, transfer } => {
                resources.check_transfer(resource, &transfer)?;
                if context != 0 {
                    contexts.prepare(context, resources)?;
                    if !contexts.has(context, resource) {
                        return Err(Error::Resource(resource, "is not attached to the context"));
                    }
                }
                resources.move_to_renderer(resource)?;
                self.transfer(context, resource, direction, transfer)
            }
            VirglCommand::Submit { mut stream } if contexts.api(context) == Some(Api::Vulkan) => {
                Ok(resources.renderer()?.submit(context, &mut stream)?)
            }
            VirglCommand::Submit { mut stream } => {
                check_stream(&stream)?;
                contexts.prepare(context, resources)?;
                self.scanouts.before_submit(|resource| contexts.has(context, resource), resources);
                self.renderer_is_busy = true;
                Ok(resources.renderer()?.submit(context, &mut stream)?)
            }
        }
    }

    fn transfer(
        &mut self,
        context: u32,
        resource: u32,
        direction: Direction,
        transfer: Transfer,
    ) -> Result<()> {
        let bytes = self.resources.check_transfer(resource, &transfer)?;
        if direction == Direction::ToHost {
            self.scanouts.before_write(resource, transfer.rect, &mut self.resources);
        }
        self.resources.transfer(context, resource, direction, transfer)?;
        self.renderer_is_busy |= self.resources.is_in_renderer(resource);
        self.transfer_bytes += bytes;
        Ok(())
    }

    fn head(&self, scanout: u32) -> Result<usize> {
        Some(scanout as usize)
            .filter(|&head| head < self.monitors.count())
            .ok_or(Error::Scanout(scanout))
    }

    fn edid(&self, scanout: u32) -> Result<Reply> {
        let (head, monitors) = (self.head(scanout)?, &self.monitors);
        let describe = |mode| edid(head, mode, monitors.refresh_rate, monitors.exact_mode);
        Ok(Reply::Edid(monitors.modes()[head].map(describe).unwrap_or_default()))
    }

    /// Venus is of no use without host-visible memory.
    fn capsets(&mut self) -> Result<impl Iterator<Item = &Capset>> {
        let has_aperture = self.mappings.aperture.is_some();
        let all = self.resources.renderer()?.capsets().iter();
        Ok(all.filter(move |capset| capset.id != CAPSET_VENUS || has_aperture))
    }

    fn capset_info(&mut self, index: u32) -> Result<Reply> {
        let capset = self.capsets()?.nth(index as usize).ok_or(NO_CAPSET)?;
        let size = capset.versions.iter().map(Vec::len).max().unwrap_or(0) as u32;
        Ok(Reply::CapsetInfo {
            id: capset.id,
            latest_version: capset.versions.len() as u32 - 1,
            size,
        })
    }

    fn capset(&mut self, id: u32, version: u32) -> Result<Reply> {
        let capset = self.capsets()?.find(|capset| capset.id == id);
        let data =
            capset.and_then(|capset| capset.versions.get(version as usize)).ok_or(NO_CAPSET)?;
        Ok(Reply::Capset(data.clone()))
    }
}
