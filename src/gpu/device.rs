//! What each command does.

use std::sync::Arc;
use std::time::Instant;

use super::contexts::{Contexts, check_stream};
use super::edid::edid;
use super::handle::Stats;
use super::reply::{Error, Reply, Result};
use super::request::{Command, CursorCommand, VirglCommand};
use super::resources::Resources;
use super::scanouts::Scanouts;
use crate::display::{Hub, Monitors};
use crate::render::{Direction, Renderer, Transfer};
use crate::virtio::Memory;

pub struct Device {
    resources: Resources,
    contexts: Contexts,
    scanouts: Scanouts,
    monitors: Arc<Monitors>,
    /// The renderer has been given work since this was last cleared.
    pub renderer_is_busy: bool,
    flushes: u64,
    transfer_bytes: u64,
}

impl Device {
    pub fn new(
        renderer: Option<Box<dyn Renderer>>,
        max_memory: u64,
        hub: Arc<Hub>,
        monitors: Arc<Monitors>,
    ) -> Self {
        Self {
            resources: Resources::new(renderer, max_memory),
            contexts: Contexts::default(),
            scanouts: Scanouts::new(hub, monitors.refresh_rate),
            monitors,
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

    pub fn reset(&mut self) {
        self.scanouts.reset(&mut self.resources);
        self.contexts.clear(&mut self.resources);
        self.resources.clear();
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
            }
            Command::AttachBacking { resource, extents } => {
                self.resources.attach_backing(resource, extents)?
            }
            Command::DetachBacking { resource } => self.resources.detach_backing(resource)?,
            Command::Transfer2d { resource, rect, offset } => {
                self.transfer(0, resource, Direction::ToHost, Transfer::flat(rect, offset, 0))?;
            }
            Command::SetScanout { scanout, resource, rect } => {
                self.scanouts.set(self.head(scanout)?, resource, rect, &mut self.resources)?;
            }
            Command::Flush { resource, rect } => {
                self.scanouts.flush(resource, rect, &mut self.resources)?;
                self.flushes += 1;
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
        let (contexts, resources) = (&mut self.contexts, &mut self.resources);
        match command {
            VirglCommand::CreateContext { name } => contexts.create(context, &name, resources),
            VirglCommand::DestroyContext => contexts.destroy(context, resources),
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

    fn capset_info(&mut self, index: u32) -> Result<Reply> {
        let capset = self.resources.renderer()?.capsets().get(index as usize).ok_or(NO_CAPSET)?;
        let size = capset.versions.iter().map(Vec::len).max().unwrap_or(0) as u32;
        Ok(Reply::CapsetInfo {
            id: capset.id,
            latest_version: capset.versions.len() as u32 - 1,
            size,
        })
    }

    fn capset(&mut self, id: u32, version: u32) -> Result<Reply> {
        let capset = self.resources.renderer()?.capsets().iter().find(|capset| capset.id == id);
        let data =
            capset.and_then(|capset| capset.versions.get(version as usize)).ok_or(NO_CAPSET)?;
        Ok(Reply::Capset(data.clone()))
    }
}

const NO_CAPSET: Error = Error::Parameter("there is no such capset");
