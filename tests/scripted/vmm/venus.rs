//! The streams of a guest's Vulkan program, which fills some memory with a colour.

pub const BYTES: u32 = 32768;
pub const COLOUR: u32 = 0x20c080;

/// Each line is a command of Venus's wire protocol. Pointers, lengths and ids take two words.
/// vkCreateInstance, vkEnumeratePhysicalDevices and vkCreateDevice make the objects 1 to 3.
#[rustfmt::skip]
pub const MAKE_DEVICE: &[u32] = &[
    0, 0, 1, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0,
    2, 0, 1, 0, 1, 0, 1, 1, 0, 2, 0,
    11, 0, 2, 0, 1, 0, 3, 0, 0, 0, 1, 1, 0, 2, 0, 0, 0, 0, 1, 1, 0, 1f32.to_bits(),
        0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 3, 0,
];

/// vkAllocateMemory makes the object 4.
pub const ALLOCATE: &[u32] = &[21, 0, 3, 0, 1, 0, 5, 0, 0, BYTES, 0, 0, 0, 0, 1, 0, 4, 0];

/// Fills the memory 4 with [`COLOUR`].
#[rustfmt::skip]
pub const FILL: &[u32] = &[
    // vkCreateBuffer makes 5, which is bound to the memory.
    50, 0, 3, 0, 1, 0, 12, 0, 0, 0, BYTES, 0, 2, 0, 0, 0, 0, 0, 0, 1, 0, 5, 0,
    28, 0, 3, 0, 5, 0, 4, 0, 0, 0,
    // The pool 6 has the command buffer 7, which fills the buffer.
    85, 0, 3, 0, 1, 0, 39, 0, 0, 0, 0, 0, 0, 1, 0, 6, 0,
    88, 0, 3, 0, 1, 0, 40, 0, 0, 6, 0, 0, 1, 1, 0, 7, 0,
    90, 0, 7, 0, 1, 0, 42, 0, 0, 0, 0, 0,
    118, 0, 7, 0, 5, 0, 0, 0, BYTES, 0, COLOUR,
    91, 0, 7, 0,
    // The queue 8, which has ring 1, runs it.
    155, 0, 3, 0, 1, 0, 1000145003, 1, 0, 1000384005, 0, 0, 1, 0, 0, 0, 1, 0, 8, 0,
    18, 0, 8, 0, 1, 1, 0, 4, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 7, 0, 0, 0, 0, 0, 0,
];
