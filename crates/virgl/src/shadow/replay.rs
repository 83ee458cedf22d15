//! The streams that make a context again, from its shadow.
//!
//! The result of a query is not in the shadow. One that has ended comes back with nothing counted, one
//! that is running counts from the replay on, and a stream-out begins again at the start of its targets.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::{FIRST_SUB_CONTEXT, Object, QueryState, Shadow, Slot, SubContext};
use crate::command::Command;
use crate::fields::{Handle, Stage};
use crate::limits::{MAX_COLOR_BUFS, MAX_SHADER_SAMPLER_VIEWS, MAX_SO_BUFFERS, REPLAY_PIECE_WORDS};
use crate::wire::{packets, write_packet};

impl Shadow {
    /// Whether a query or a stream-out is under way, whose progress a replay would lose.
    pub fn is_counting(&self) -> bool {
        self.sub_contexts().any(|(_, SubContext { objects, slots, .. })| {
            objects.values().any(|object| object.query_state.get() == QueryState::Running)
                || slots.keys().any(|slot| matches!(slot, Slot::StreamoutTarget(_)))
        })
    }

    /// Streams that give a new context this state, if they are run in order.
    pub fn replay(&self) -> Vec<Vec<u32>> {
        let mut streams = Streams::default();
        for blob_type in self.blob_types.values() {
            streams.open().extend(blob_type.words());
        }
        for (id, sub_context) in self.sub_contexts() {
            if id != FIRST_SUB_CONTEXT {
                streams.push(Command::CreateSubContext { id });
            }
            streams.push(Command::SetSubContext { id });
            replay_sub_context(sub_context, &mut streams);
        }
        streams.full.push(streams.last);
        streams.full
    }
}

/// A replay that is being written.
#[derive(Default)]
struct Streams {
    full: Vec<Vec<u32>>,
    last: Vec<u32>,
}

impl Streams {
    /// The stream to append to next.
    fn open(&mut self) -> &mut Vec<u32> {
        if self.last.len() >= REPLAY_PIECE_WORDS {
            self.full.push(std::mem::take(&mut self.last));
        }
        &mut self.last
    }

    fn push(&mut self, command: Command) {
        command.write(self.open());
    }

    /// Appends the making of `object`, under `handle`. That is the first field of each such command.
    fn create(&mut self, handle: Handle, object: &Object) {
        let stream = self.open();
        for packet in packets(object.creation.words()).into_iter().flatten() {
            write_packet(stream, packet.opcode, packet.object, |stream| {
                stream.push(handle.0);
                stream.extend(&packet.body[1..]);
            });
        }
    }
}

fn replay_sub_context(sub_context: &SubContext, streams: &mut Streams) {
    let live: BTreeMap<_, _> =
        sub_context.objects.iter().map(|(&handle, it)| (handle, it)).collect();
    let mut handles = HashMap::new();
    for (&handle, object) in &live {
        streams.create(handle, object);
        handles.insert(Rc::as_ptr(object), handle);
    }

    // An object that only slots hold borrows a handle until it has been bound.
    let mut free_handles = (1..).map(Handle).filter(|handle| !live.contains_key(handle));
    let mut borrowed = Vec::new();
    let mut bound = BTreeMap::new();
    for (&slot, object) in &sub_context.slots {
        let handle = *handles.entry(Rc::as_ptr(object)).or_insert_with(|| {
            let handle = free_handles.next().unwrap_or_default();
            streams.create(handle, object);
            borrowed.push(handle);
            handle
        });
        bound.insert(slot, handle);
    }
    replay_bindings(&bound, streams);
    for handle in borrowed {
        streams.push(Command::DestroyObject { handle });
    }

    // virglrenderer reads the framebuffer and the rasterizer for some settings, so they come after those.
    for setting in sub_context.settings.values() {
        streams.open().extend(setting.words());
    }

    // OpenGL has no result for a query that has never run, and runs one of each type at a time.
    for wanted in [QueryState::Ended, QueryState::Running] {
        for (&query, _) in live.iter().filter(|(_, object)| object.query_state.get() == wanted) {
            streams.push(Command::BeginQuery { query });
            if wanted == QueryState::Ended {
                streams.push(Command::EndQuery { query });
            }
        }
    }
    if let Some(&query) = bound.get(&Slot::RenderCondition) {
        let [condition, mode] = sub_context.condition_and_mode;
        streams.push(Command::SetRenderCondition { query, condition, mode });
    }
}

/// Binds every slot but that of the render condition.
fn replay_bindings(bound: &BTreeMap<Slot, Handle>, streams: &mut Streams) {
    for (&slot, &handle) in bound {
        match slot {
            Slot::Blend => streams.push(Command::BindBlend { handle }),
            Slot::Rasterizer => streams.push(Command::BindRasterizer { handle }),
            Slot::DepthStencilAlpha => streams.push(Command::BindDepthStencilAlpha { handle }),
            Slot::VertexElements => streams.push(Command::BindVertexElements { handle }),
            Slot::Shader(stage) => streams.push(Command::BindShader { handle, stage }),
            Slot::SamplerState(stage, start_slot) => {
                streams.push(Command::BindSamplerStates { stage, start_slot, samplers: &[handle] })
            }
            _ => {}
        }
    }

    // These commands set a whole list of slots at once.
    let handle_in = |slot| bound.get(&slot).copied().unwrap_or(Handle::NONE);
    let list = |slot: &dyn Fn(u32) -> Slot, count: usize| {
        let mut handles: Vec<_> = (0..count as u32).map(slot).map(handle_in).collect();
        while handles.pop_if(|last| *last == Handle::NONE).is_some() {}
        handles
    };
    for stage in Stage::ALL {
        let views = &list(&|index| Slot::SamplerView(stage, index), MAX_SHADER_SAMPLER_VIEWS);
        if !views.is_empty() {
            streams.push(Command::SetSamplerViews { stage, start_slot: 0, views });
        }
    }
    let colors = &list(&Slot::Color, MAX_COLOR_BUFS);
    streams.push(Command::SetFramebufferState {
        color_count: colors.len() as u32,
        depth_stencil: handle_in(Slot::DepthStencil),
        colors,
    });
    let targets = &list(&Slot::StreamoutTarget, MAX_SO_BUFFERS);
    streams.push(Command::SetStreamoutTargets { append_mask: 0, targets });
}
