//! virtio-gpu requests, as words.

use super::wide;

pub const OK: u32 = 0x1100;
pub const UNSPECIFIED: u32 = 0x1200;
pub const OUT_OF_MEMORY: u32 = 0x1201;
pub const BAD_SCANOUT: u32 = 0x1202;
pub const BAD_RESOURCE: u32 = 0x1203;
pub const BAD_CONTEXT: u32 = 0x1204;
pub const BAD_PARAMETER: u32 = 0x1205;

pub const BGRX: u32 = 2;
/// Each format's number, and its bytes in memory.
pub const FORMATS: [(u32, &str); 8] = [
    (1, "BGRA"),
    (2, "BGRX"),
    (3, "ARGB"),
    (4, "XRGB"),
    (67, "RGBA"),
    (68, "XBGR"),
    (121, "ABGR"),
    (134, "RGBX"),
];

/// x, y, width and height.
pub type Rect = [u32; 4];

#[derive(Clone, Debug)]
pub struct Command(pub Vec<u32>);

impl Command {
    pub fn new(kind: u32, body: &[&[u32]]) -> Self {
        Self([&[kind, 0, 0, 0, 0, 0], &body.concat()[..]].concat())
    }

    pub fn fenced(mut self, fence: u64) -> Self {
        self.0[1] = 1;
        self.0[2..4].copy_from_slice(&wide(fence));
        self
    }

    pub fn on_ring(mut self, ring: u32, fence: u64) -> Self {
        self = self.fenced(fence);
        (self.0[1], self.0[5]) = (3, ring);
        self
    }

    pub fn in_context(mut self, context: u32) -> Self {
        self.0[4] = context;
        self
    }

    /// Overwrites one word of the body.
    pub fn with(mut self, index: usize, word: u32) -> Self {
        self.0[6 + index] = word;
        self
    }
}

pub fn display_info() -> Command {
    Command::new(0x100, &[])
}

pub fn create_2d(resource: u32, format: u32, width: u32, height: u32) -> Command {
    Command::new(0x101, &[&[resource, format, width, height]])
}

pub fn unref(resource: u32) -> Command {
    Command::new(0x102, &[&[resource, 0]])
}

pub fn set_scanout(head: u32, resource: u32, rect: Rect) -> Command {
    Command::new(0x103, &[&rect, &[head, resource]])
}

pub fn flush(resource: u32, rect: Rect) -> Command {
    Command::new(0x104, &[&rect, &[resource, 0]])
}

pub fn transfer_2d(resource: u32, rect: Rect, offset: u64) -> Command {
    Command::new(0x105, &[&rect, &wide(offset), &[resource, 0]])
}

pub fn attach_backing(resource: u32, entries: &[(u64, u32)]) -> Command {
    Command::new(0x106, &[&[resource, entries.len() as u32], &entry_list(entries)])
}

fn entry_list(entries: &[(u64, u32)]) -> Vec<u32> {
    entries.iter().flat_map(|&(address, length)| [wide(address), [length, 0]].concat()).collect()
}

pub fn guest_blob(resource: u32, size: u64, entries: &[(u64, u32)]) -> Command {
    Command::new(
        0x10c,
        &[&[resource, 1, 2, entries.len() as u32, 0, 0], &wide(size), &entry_list(entries)],
    )
}

/// New, plain memory of a Vulkan context, which can be mapped.
pub fn host_blob(context: u32, resource: u32, size: u64) -> Command {
    Command::new(0x10c, &[&[resource, 2, 1, 0, 0, 0], &wide(size)]).in_context(context)
}

/// Shows a whole BGRX picture that lies in a blob.
pub fn scanout_blob(resource: u32, width: u32, height: u32, stride: u32, offset: u32) -> Command {
    let layout = [width, height, BGRX, 0, stride, 0, 0, 0, offset, 0, 0, 0];
    Command::new(0x10d, &[&[0, 0, width, height, 0, resource], &layout])
}

pub fn map_blob(resource: u32, offset: u64) -> Command {
    Command::new(0x208, &[&[resource, 0], &wide(offset)])
}

pub fn unmap_blob(resource: u32) -> Command {
    Command::new(0x209, &[&[resource, 0]])
}

pub fn create_vulkan_context(context: u32) -> Command {
    create_context(context).with(1, 4)
}

pub fn detach_backing(resource: u32) -> Command {
    Command::new(0x107, &[&[resource, 0]])
}

pub fn capset_info(index: u32) -> Command {
    Command::new(0x108, &[&[index, 0]])
}

pub fn capset(id: u32, version: u32) -> Command {
    Command::new(0x109, &[&[id, version]])
}

pub fn edid(head: u32) -> Command {
    Command::new(0x10a, &[&[head, 0]])
}

pub fn create_context(context: u32) -> Command {
    Command::new(0x200, &[&[4, 0, u32::from_le_bytes(*b"test")], &[0; 15]]).in_context(context)
}

pub fn destroy_context(context: u32) -> Command {
    Command::new(0x201, &[]).in_context(context)
}

pub fn attach_resource(context: u32, resource: u32) -> Command {
    Command::new(0x202, &[&[resource, 0]]).in_context(context)
}

pub fn detach_resource(context: u32, resource: u32) -> Command {
    Command::new(0x203, &[&[resource, 0]]).in_context(context)
}

/// A BGRX texture that can be drawn into and sampled.
pub fn create_3d(resource: u32, width: u32, height: u32) -> Command {
    Command::new(0x204, &[&[resource, 2, BGRX, 2 | 8, width, height, 1, 1, 0, 0, 0, 0]])
}

pub fn transfer_3d(
    to_host: bool,
    context: u32,
    resource: u32,
    [x, y, width, height]: Rect,
    offset: u64,
) -> Command {
    let kind = if to_host { 0x205 } else { 0x206 };
    Command::new(kind, &[&[x, y, 0, width, height, 1], &wide(offset), &[resource, 0, 0, 0]])
        .in_context(context)
}

pub fn submit(context: u32, stream: &[u32]) -> Command {
    Command::new(0x207, &[&[stream.len() as u32 * 4, 0], stream]).in_context(context)
}

/// Has the GL context clear a resource to `0xRRGGBB`.
pub fn clear(context: u32, resource: u32, colour: u32) -> Command {
    let [_, red, green, blue] =
        colour.to_be_bytes().map(|channel| (f32::from(channel) / 255.0).to_bits());
    let surface = 1000 + resource;
    let stream = [
        &[1 | 8 << 8 | 5 << 16, surface, resource, BGRX, 0, 0][..],
        &[5 | 3 << 16, 1, 0, surface],
        &[7 | 8 << 16, 4, red, green, blue, 1f32.to_bits(), 0, 0, 0],
        &[5 | 2 << 16, 0, 0],
        &[3 | 8 << 8 | 1 << 16, surface],
    ];
    submit(context, &stream.concat())
}

/// Has the GL context copy a whole resource.
pub fn copy(context: u32, from: u32, to: u32, width: u32, height: u32) -> Command {
    submit(context, &[17 | 13 << 16, to, 0, 0, 0, 0, from, 0, 0, 0, 0, width, height, 1])
}

pub fn update_cursor(head: u32, x: i32, y: i32, resource: u32, hot_x: u32, hot_y: u32) -> Command {
    Command::new(0x300, &[&[head, x as u32, y as u32, 0, resource, hot_x, hot_y, 0]])
}

pub fn move_cursor(head: u32, x: i32, y: i32) -> Command {
    Command::new(0x301, &[&[head, x as u32, y as u32, 0, 0, 0, 0, 0]])
}
