//! Making objects, binding them, and destroying them.

use super::{Checker, Verdict, check_format, check_slots};
use crate::command::Command;
use crate::fault::Problem;
use crate::fields::{Handle, SamplerView, Surface};
use crate::limits::*;
use crate::shadow::{ObjectKind, Slot};
use crate::texture::{Kind, TextureError};

/// `struct virgl_host_query_state`
const QUERY_RESULT_BYTES: u32 = 16;
const VIEW_TARGET_SHIFT: u32 = 24;
const VIEW_FORMAT_MASK: u32 = (1 << VIEW_TARGET_SHIFT) - 1;

/// The first layer and the number of layers of a field that holds the first and the last.
pub fn layer_range(layers: u32) -> Result<(u32, u32), TextureError> {
    let (first, last) = (layers & 0xffff, layers >> 16);
    Ok((first, last.checked_sub(first).ok_or(TextureError::Outside)? + 1))
}

impl Checker<'_> {
    /// Makes any object but a shader.
    pub(super) fn create_object(&mut self, mut command: Command) -> Verdict {
        match &mut command {
            Command::CreateVertexElements { elements, .. } => {
                check_slots(0, elements, MAX_ATTRIBS)?;
                for element in *elements {
                    check_slots(element.vertex_buffer, &[()], MAX_ATTRIBS)?;
                    check_format(element.format)?;
                }
            }
            Command::CreateSamplerView { view, .. } => self.check_view(view)?,
            Command::CreateSurface { surface, .. } | Command::CreateMsaaSurface { surface, .. } => {
                let Surface { resource, format, level, layers } = *surface;
                let (first, count) = layer_range(layers)?;
                self.texture(resource)?.check_layers(level, first, count)?;
                check_format(format)?;
            }
            Command::CreateQuery { buffer, .. } => {
                let bytes = self.one_of(*buffer, &[Kind::Answer])?.size().width;
                if bytes < QUERY_RESULT_BYTES {
                    return Err(Problem::WrongResource(*buffer, "long enough for a result"));
                }
            }
            Command::CreateStreamoutTarget { buffer, offset, length, .. } => {
                // OpenGL takes only whole words.
                let room = self.buffer_bytes(*buffer)?.saturating_sub(*offset) & !3;
                *length = room.min(*length);
            }
            _ => {}
        }
        let (handle, _) = command.creates().ok_or(Problem::Unknown)?;
        self.free_handle(handle)?;
        self.send(command);
        Ok(())
    }

    fn check_view(&self, view: &SamplerView) -> Verdict {
        let resource = self.one_of(view.resource, &[Kind::Texture, Kind::Buffer])?;
        let is_texture_view = view.format_and_target >> VIEW_TARGET_SHIFT != 0;
        if is_texture_view && resource.kind() == Kind::Buffer {
            return Err(Problem::WrongResource(view.resource, "a texture"));
        }
        check_format(view.format_and_target & VIEW_FORMAT_MASK)
    }

    /// Makes `handle` ready for a new object, which takes the place of any that it names.
    pub(super) fn free_handle(&mut self, handle: Handle) -> Verdict {
        if handle == Handle::NONE {
            return Err(Problem::Malformed);
        }
        self.destroy_object(handle);
        Ok(())
    }

    /// Destroys an object, if there is one. A shader, a view or a surface lives on in its slots, and blend
    /// and rasterizer state has been copied there. Any other object is unbound first, since virglrenderer
    /// would shift the later slots down, or keep the name of what is gone.
    pub(super) fn destroy_object(&mut self, handle: Handle) {
        let sub_context = self.context.shadow.current();
        if sub_context.object(handle).is_none() {
            return;
        }
        let none = Handle::NONE;
        for slot in sub_context.slots_of(handle) {
            self.send(match slot {
                Slot::DepthStencilAlpha => Command::BindDepthStencilAlpha { handle: none },
                Slot::VertexElements => Command::BindVertexElements { handle: none },
                Slot::SamplerState(stage, start_slot) => {
                    Command::BindSamplerStates { stage, start_slot, samplers: &[Handle::NONE] }
                }
                Slot::StreamoutTarget(_) => {
                    Command::SetStreamoutTargets { append_mask: 0, targets: &[] }
                }
                Slot::RenderCondition => {
                    Command::SetRenderCondition { query: none, condition: 0, mode: 0 }
                }
                _ => continue,
            });
        }
        self.send(Command::DestroyObject { handle });
    }

    /// The kind of the object that `handle` names in the current sub-context.
    pub(super) fn kind_of(&self, handle: Handle) -> Option<ObjectKind> {
        self.context.shadow.current().object(handle).map(|object| object.kind)
    }

    /// Whether `handle` names an object of this kind, or asks for none.
    pub(super) fn is_bindable(&self, handle: Handle, kind: ObjectKind) -> bool {
        handle == Handle::NONE || self.kind_of(handle) == Some(kind)
    }

    /// The handle to bind in the place of `handle`. `wanted` is `kind` in words.
    fn bindable(&mut self, handle: Handle, kind: ObjectKind, wanted: &'static str) -> Handle {
        match self.is_bindable(handle, kind) {
            true => handle,
            false => self.or_empty(Err(Problem::WrongObject(handle, wanted))),
        }
    }

    fn all_bindable(
        &mut self,
        list: &[Handle],
        kind: ObjectKind,
        wanted: &'static str,
    ) -> Vec<Handle> {
        list.iter().map(|&handle| self.bindable(handle, kind, wanted)).collect()
    }

    pub(super) fn bind_objects(&mut self, command: Command) -> Verdict {
        use ObjectKind::*;
        match command {
            Command::BindBlend { handle } => {
                let handle = self.bindable(handle, Blend, "blend state");
                self.send(Command::BindBlend { handle });
            }
            Command::BindRasterizer { handle } => {
                let handle = self.bindable(handle, Rasterizer, "rasterizer state");
                self.send(Command::BindRasterizer { handle });
            }
            Command::BindDepthStencilAlpha { handle } => {
                let handle = self.bindable(handle, DepthStencilAlpha, "depth and stencil state");
                self.send(Command::BindDepthStencilAlpha { handle });
            }
            Command::BindVertexElements { handle } => {
                let handle = self.bindable(handle, VertexElements, "vertex elements");
                self.send(Command::BindVertexElements { handle });
            }
            Command::BindShader { handle, stage } => {
                let handle = self.bindable(handle, Shader(stage), "a whole shader of that stage");
                self.send(Command::BindShader { handle, stage });
            }
            Command::BindSamplerStates { stage, start_slot, samplers } => {
                check_slots(start_slot, samplers, MAX_SAMPLERS)?;
                let samplers = &self.all_bindable(samplers, SamplerState, "sampler state");
                self.send(Command::BindSamplerStates { stage, start_slot, samplers });
            }
            Command::SetSamplerViews { stage, start_slot, views } => {
                check_slots(start_slot, views, MAX_SHADER_SAMPLER_VIEWS)?;
                let views = &self.all_bindable(views, SamplerView, "a sampler view");
                self.send(Command::SetSamplerViews { stage, start_slot, views });
            }
            Command::SetFramebufferState { color_count, depth_stencil, colors } => {
                if color_count as usize != colors.len() {
                    return Err(Problem::Malformed);
                }
                check_slots(0, colors, MAX_COLOR_BUFS)?;
                let depth_stencil = self.bindable(depth_stencil, Surface, "a surface");
                let mut colors = self.all_bindable(colors, Surface, "a surface");
                // virglrenderer disables a context whose colour buffers are all empty.
                while colors.pop_if(|last| *last == Handle::NONE).is_some() {}
                let color_count = colors.len() as u32;
                self.send(Command::SetFramebufferState {
                    color_count,
                    depth_stencil,
                    colors: &colors,
                });
            }
            Command::SetStreamoutTargets { append_mask, targets } => {
                check_slots(0, targets, MAX_SO_BUFFERS)?;
                let targets = &self.all_bindable(targets, StreamoutTarget, "a stream-out target");
                self.send(Command::SetStreamoutTargets { append_mask, targets });
            }
            Command::SetRenderCondition { query, .. } => {
                if query != Handle::NONE {
                    self.result_buffer(query)?;
                }
                self.send(command);
            }
            _ => return Err(Problem::Unknown),
        }
        Ok(())
    }
}
