//! What each command does.

use virtgpud_ipc::renderer::{Capset, Direction, Request, Timeline, Transfer, Words};

use super::Device;
use crate::gpu::contexts::check_virgl_stream;
use crate::gpu::edid::edid;
use crate::gpu::error::{Error, Result};
use crate::gpu::head::Sources;
use crate::gpu::queue::Wait;
use crate::gpu::renderer::Purpose;
use crate::gpu::reply::Reply;
use crate::gpu::request::{Command, CursorCommand, VirglCommand};

const NO_3D: Error = Error::Parameter("3D is off");
const NO_CAPSET: Error = Error::Parameter("there is no such capset");

impl Device {
    /// Whether `command` needs the memory of a blob that the renderer has yet to make.
    pub fn lacks_blob(&self, command: &Command) -> bool {
        let (Command::MapBlob { resource, .. }
        | Command::SetScanout { resource, layout: Some(_), .. }) = *command
        else {
            return false;
        };
        self.resources.made_by(resource).is_some_and(|ticket| !self.renderer.is_done(ticket))
    }

    /// What the reply to the command that has just run must wait for, if it is fenced on `turn`.
    /// A command that has not involved the renderer never waits for it, so 2D goes on during a hang.
    pub fn wait_of_reply(&mut self, turn: Option<Timeline>) -> Wait {
        let ticket = self.renderer.take_awaited();
        let fence = turn.filter(|_| ticket.is_some()).map(|timeline| match timeline {
            Timeline::Ring { context, .. }
                if self.contexts.check_usable(context).is_ok_and(|needs| needs.ring_fences) =>
            {
                timeline
            }
            _ => Timeline::Global,
        });
        Wait { turn, ticket, fence: fence.map(|timeline| self.renderer.create_fence(timeline).0) }
    }

    pub fn execute(&mut self, context: u32, command: Command) -> Result<Reply> {
        let (resources, renderer) = (&mut self.resources, &mut self.renderer);
        match command {
            Command::GetDisplayInfo => return Ok(Reply::DisplayInfo(self.monitors.modes())),
            Command::GetEdid { scanout } => return self.edid(scanout),
            Command::GetCapsetInfo { index } => return self.capset_info(index),
            Command::GetCapset { id, version } => return self.capset(id, version),
            Command::Create2d { resource, format, size } => {
                resources.create_2d(resource, format, size)?
            }
            Command::Unref { resource } => self.destroy_resource(resource)?,
            Command::AttachBacking { resource, extents } => {
                resources.attach_backing(resource, extents, renderer)?
            }
            Command::DetachBacking { resource } => resources.detach_backing(resource, renderer)?,
            Command::Transfer2d { resource, rect, offset } => {
                self.transfer(0, resource, Direction::ToHost, Transfer::flat(rect, offset, 0))?;
            }
            Command::SetScanout { scanout, resource, rect, layout } => {
                let (head, (scanouts, mut from)) = (self.head(scanout)?, self.split());
                scanouts.set(head, resource, rect, layout, &mut from)?;
            }
            Command::Flush { resource, rect } => {
                self.scanouts.flush(resource, rect, &mut Sources { resources, renderer })?;
                self.flushes += 1;
            }
            Command::CreateGuestBlob { resource, size, extents } => {
                resources.create_guest_blob(resource, size, extents, renderer)?
            }
            Command::MapBlob { resource, offset } => {
                let memory = resources.shared_memory(resource)?;
                let caching = memory.caching;
                self.pending_map = Some((resource, self.mappings.map(resource, offset, memory)?));
                return Ok(Reply::MapInfo { caching });
            }
            Command::UnmapBlob { resource } => {
                if !self.mappings.unmap(resource) {
                    return Err(Error::Resource(resource, "is not mapped"));
                }
            }
            Command::Virgl(_) if !renderer.exists() => return Err(NO_3D),
            Command::Virgl(command) => self.execute_virgl(context, command)?,
        }
        Ok(Reply::Done)
    }

    pub fn execute_cursor(&mut self, command: CursorCommand) -> Result<Reply> {
        let (head, (scanouts, mut from)) = (self.head(command.scanout)?, self.split());
        scanouts.set_cursor(head, command, &mut from).map(|()| Reply::Done)
    }

    fn execute_virgl(&mut self, context: u32, command: VirglCommand) -> Result<()> {
        let has_aperture = self.mappings.aperture.is_some();
        let (contexts, resources, renderer) =
            (&mut self.contexts, &mut self.resources, &mut self.renderer);
        match command {
            VirglCommand::CreateContext { capset, name } => {
                let capset =
                    renderer.capsets().for_context(capset, has_aperture).ok_or(NO_CAPSET)?;
                contexts.create(context, capset.id, capset.needs, name, renderer)
            }
            VirglCommand::DestroyContext => contexts.destroy(context, renderer),
            VirglCommand::CreateHostBlob { resource, blob } => {
                if !contexts.check_usable(context)?.host_blobs {
                    return Err(Error::Context(context, "is of a capset that has no host blobs"));
                }
                resources.create_host_blob(context, resource, blob, renderer)
            }
            VirglCommand::AttachResource { resource } => {
                contexts.attach(context, resource, resources, renderer)
            }
            VirglCommand::DetachResource { resource } => {
                contexts.detach(context, resource, resources, renderer)
            }
            VirglCommand::Create3d { resource, texture } => {
                resources.create_3d(resource, texture, renderer)
            }
            VirglCommand::Transfer3d { resource, direction, transfer } => {
                resources.check_transfer(resource, &transfer)?;
                if context != 0 {
                    contexts.check_usable(context)?;
                    if !contexts.is_attached(context, resource) {
                        return Err(Error::Resource(resource, "is not attached to the context"));
                    }
                    contexts.send_deferred(context, resources, renderer)?;
                }
                resources.move_to_renderer(resource, renderer)?;
                self.transfer(context, resource, direction, transfer)
            }
            VirglCommand::Submit { stream } => {
                if contexts.check_usable(context)?.virgl_streams {
                    check_virgl_stream(&stream)?;
                    let can_reach = |resource| contexts.is_attached(context, resource);
                    self.scanouts.before_submit(can_reach, &mut Sources { resources, renderer });
                    contexts.send_deferred(context, resources, renderer)?;
                }
                renderer.request(Request::Submit { context, stream: Words(stream) }, Purpose::Work);
                Ok(())
            }
        }
    }

    pub(super) fn destroy_resource(&mut self, resource: u32) -> Result<()> {
        let (scanouts, mut from) = self.split();
        scanouts.before_destroy(resource, &mut from);
        self.resources.destroy(resource, &mut self.renderer)?;
        self.contexts.forget_resource(resource);
        self.mappings.unmap(resource);
        Ok(())
    }

    fn transfer(
        &mut self,
        context: u32,
        resource: u32,
        direction: Direction,
        transfer: Transfer,
    ) -> Result<()> {
        self.transfer_bytes += self.resources.check_transfer(resource, &transfer)?;
        if direction == Direction::ToHost {
            let (scanouts, mut from) = self.split();
            scanouts.before_write(resource, transfer.rect, &mut from);
        }
        self.resources.transfer(context, resource, direction, transfer, &mut self.renderer)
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

    fn capsets(&self) -> Result<impl Iterator<Item = &Capset>> {
        if !self.renderer.exists() {
            return Err(NO_3D);
        }
        Ok(self.renderer.capsets().offered(self.mappings.aperture.is_some()))
    }

    fn capset_info(&self, index: u32) -> Result<Reply> {
        let capset = self.capsets()?.nth(index as usize).ok_or(NO_CAPSET)?;
        let size = capset.versions.iter().map(Vec::len).max().unwrap_or(0) as u32;
        Ok(Reply::CapsetInfo {
            id: capset.id,
            latest_version: capset.versions.len().saturating_sub(1) as u32,
            size,
        })
    }

    fn capset(&self, id: u32, version: u32) -> Result<Reply> {
        let capset = self.capsets()?.find(|capset| capset.id == id);
        let data =
            capset.and_then(|capset| capset.versions.get(version as usize)).ok_or(NO_CAPSET)?;
        Ok(Reply::Capset(data.clone()))
    }
}
