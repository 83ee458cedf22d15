//! Pictures in plain memory.

use virtgpud_ipc::renderer::BufferLayout;
use virtgpud_memory::Mapping;
use virtgpud_screen::{CURSOR_SIZE, PixelFormat, Rect, Size};

/// How a picture lies in a blob. The stride and the offset are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub size: Size,
    pub format: PixelFormat,
    pub stride: u32,
    pub offset: u32,
}

impl Layout {
    pub const CURSOR: Self = Self {
        size: CURSOR_SIZE,
        format: PixelFormat::Bgra,
        stride: CURSOR_SIZE.width * 4,
        offset: 0,
    };

    fn position(&self, x: u32, y: u32) -> u64 {
        u64::from(self.offset) + u64::from(y) * u64::from(self.stride) + u64::from(x) * 4
    }

    pub fn fits(&self, bytes: u64) -> bool {
        let Size { width, height } = self.size;
        // With the stride checked first, the position cannot overflow.
        height > 0 && width <= self.stride / 4 && self.position(width, height - 1) <= bytes
    }

    pub fn read(&self, memory: &Mapping, area: Rect, out: &mut [u32]) {
        for (y, row) in (area.y..).zip(out.chunks_mut(area.width as usize)) {
            memory.read(self.position(area.x, y), bytemuck::cast_slice_mut(row));
        }
    }
}

impl From<Layout> for BufferLayout {
    /// The rows are linear, and with this format a driver leaves all four bytes as they are.
    fn from(Layout { size, stride, offset, .. }: Layout) -> Self {
        Self { size, stride, offset, fourcc: u32::from_le_bytes(*b"AR24"), modifier: 0 }
    }
}
