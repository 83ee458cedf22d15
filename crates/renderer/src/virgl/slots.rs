//! The addresses at which this process maps the memory of OpenGL buffers.
//!
//! A driver keeps its pointer to a buffer for as long as any context has that bound, and does not say
//! when that ends. So a destroyed buffer's addresses cannot be unmapped. They get pages of their own,
//! and are used again only by the one context that may still point at them.

use std::collections::{HashMap, HashSet};
use std::ffi::c_void;
use std::io;
use std::ptr::null_mut;

use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use virtgpud_base::sys::page_bytes;
use virtgpud_ipc::renderer::SharedMemory;

use crate::limits::MAX_SLOTS;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const PRIVATE: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

/// All slots, used or not.
#[derive(Default)]
pub struct Slots {
    /// The slots of the buffers that exist, by their resource ids.
    used: HashMap<u32, Slot>,
    /// The slots of destroyed buffers, which some context may still point at.
    retired: Vec<Slot>,
}

/// A range of addresses for one buffer.
struct Slot {
    start: *mut c_void,
    /// A power of two, so that slots can be used again, and one more page. llvmpipe reads a little past
    /// the end of a buffer.
    length: usize,
    /// The contexts that exist and have had the buffer.
    contexts: HashSet<u32>,
}

impl Slots {
    /// Maps the memory of a new buffer of `context`, and returns its address.
    pub fn map(
        &mut self,
        context: u32,
        resource: u32,
        memory: &SharedMemory,
    ) -> io::Result<*mut u8> {
        // The guest's pages may be smaller than ours.
        let skipped = memory.offset % page_bytes();
        let mapped_length = (skipped + memory.length).next_multiple_of(page_bytes());
        let mut slot =
            self.take(context, (mapped_length.next_power_of_two() + page_bytes()) as usize)?;
        slot.contexts.insert(context);
        let start = slot.start;
        self.used.insert(resource, slot);

        let flags = MapFlags::SHARED | MapFlags::FIXED;
        let first_page = memory.offset - skipped;
        // SAFETY: the range lies within the slot, at which only the driver points.
        unsafe { mmap(start, mapped_length as usize, READ_WRITE, flags, &memory.file, first_page) }
            .inspect_err(|_| self.retire(resource))?;
        Ok(start.cast::<u8>().wrapping_add(skipped as usize))
    }

    /// Returns a slot of this `length` at which no context but `context` points.
    fn take(&mut self, context: u32, length: usize) -> io::Result<Slot> {
        let fits = |slot: &Slot| slot.length == length && slot.contexts.iter().eq([&context]);
        if let Some(index) = self.retired.iter().rposition(fits) {
            return Ok(self.retired.swap_remove(index));
        }
        if self.used.len() + self.retired.len() >= MAX_SLOTS {
            return Err(io::Error::other("too many buffers have been mapped"));
        }
        // SAFETY: the kernel chooses addresses that are free.
        let start = unsafe { mmap_anonymous(null_mut(), length, READ_WRITE, PRIVATE) }?;
        Ok(Slot { start, length, contexts: HashSet::new() })
    }

    /// Notes that `context` can use a resource, which need not be one of these buffers.
    pub fn attach(&mut self, context: u32, resource: u32) {
        if let Some(slot) = self.used.get_mut(&resource) {
            slot.contexts.insert(context);
        }
    }

    /// Unmaps the memory of a destroyed resource, if it is one of these buffers.
    pub fn retire(&mut self, resource: u32) {
        let Some(slot) = self.used.remove(&resource).filter(|slot| !slot.contexts.is_empty())
        else {
            return;
        };
        // SAFETY: the range is the slot, at which only the driver points.
        unsafe { mmap_anonymous(slot.start, slot.length, READ_WRITE, PRIVATE | MapFlags::FIXED) }
            // To go on would leave one program's memory within the reach of another.
            .expect("a buffer's memory could not be unmapped");
        self.retired.push(slot);
    }

    /// Notes that `context` has been destroyed, and frees the slots that only it could point at.
    pub fn forget(&mut self, context: u32) {
        for slot in self.used.values_mut().chain(&mut self.retired) {
            slot.contexts.remove(&context);
        }
        self.retired.retain(|slot| !slot.contexts.is_empty());
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // SAFETY: a slot is dropped only when its buffer is gone, and so is each context that had it.
        let _ = unsafe { munmap(self.start, self.length) };
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;
    use crate::trial_memory::trial_memory;

    #[test]
    fn a_destroyed_buffer_reaches_no_memory_but_that_of_its_own_context() {
        let memory = trial_memory().unwrap();
        memory.file.write_all_at(&[7], memory.offset).unwrap();
        // SAFETY: context 1 is never forgotten before the last call, so its slots stay mapped.
        let first_byte = |address: *mut u8| unsafe { address.read_volatile() };
        let mut slots = Slots::default();

        let first = slots.map(1, 10, &memory).unwrap();
        assert_eq!(first_byte(first), 7);
        slots.retire(10);
        assert_ne!(slots.map(2, 11, &memory).unwrap(), first);
        assert_eq!(first_byte(first), 0);
        assert_eq!(slots.map(1, 12, &memory).unwrap(), first);

        slots.attach(2, 12);
        slots.retire(12);
        assert_ne!(slots.map(1, 13, &memory).unwrap(), first, "context 2 may point at it");
        slots.forget(1);
        assert_eq!(slots.retired.len(), 1);
        slots.forget(2);
        assert_eq!(slots.retired.len(), 0);
    }

    #[test]
    fn a_buffer_may_begin_inside_a_page_of_the_host() {
        let whole = trial_memory().unwrap();
        whole.file.write_all_at(&[9], whole.offset + 64).unwrap();
        let memory = SharedMemory { offset: whole.offset + 64, length: 64, ..whole };
        let mut slots = Slots::default();
        // SAFETY: the slot is mapped.
        assert_eq!(unsafe { slots.map(1, 10, &memory).unwrap().read_volatile() }, 9);
    }
}
