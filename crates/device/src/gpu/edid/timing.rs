//! Video timings for modes that no real monitor has to follow.

use virtgpud_screen::Size;

// Reduced blanking, in pixels and in lines.
const H_BLANK: u32 = 160;
pub const H_FRONT_PORCH: u32 = 48;
pub const H_SYNC: u32 = 32;
const V_BLANK: u32 = 30;
pub const V_FRONT_PORCH: u32 = 3;
pub const V_SYNC: u32 = 5;

const CLOCK_UNIT_HZ: u64 = 10_000;
/// 10 MHz. A slower pixel clock is invalid.
const MIN_CLOCK: u32 = 1000;
/// Separate digital sync, positive horizontally.
const SYNC_FLAGS: u8 = 0x1a;

/// A mode with its blanking intervals and its pixel clock.
#[derive(Clone, Copy)]
pub struct Timing {
    pub size: Size,
    pub h_blank: u32,
    pub v_blank: u32,
    /// The pixel clock, in units of 10 kHz.
    pub clock: u32,
}

impl Timing {
    /// A timing with reduced blanking, which is stretched where the pixel clock would be too slow.
    pub fn new(size: Size, refresh_rate: u32) -> Self {
        let mut timing = Self { size, h_blank: H_BLANK, v_blank: V_BLANK, clock: 0 };
        loop {
            let total =
                u64::from(size.width + timing.h_blank) * u64::from(size.height + timing.v_blank);
            timing.clock = (total * u64::from(refresh_rate)).div_ceil(CLOCK_UNIT_HZ) as u32;
            if timing.clock >= MIN_CLOCK {
                return timing;
            }
            timing.h_blank += 8;
            timing.v_blank += 8;
        }
    }

    /// Whether it fits a detailed timing descriptor, which has 12 bits for a side and 16 for the clock.
    pub fn fits_descriptor(&self) -> bool {
        self.size.width.max(self.size.height) < 1 << 12 && self.clock < 1 << 16
    }

    /// The detailed timing descriptor, for a picture of the given physical size.
    pub fn descriptor(&self, millimetres: Size) -> Vec<u8> {
        const NO_BORDERS: [u8; 2] = [0, 0];
        let mut descriptor = (self.clock as u16).to_le_bytes().to_vec();
        descriptor.extend(pack_12_bits(self.size.width, self.h_blank));
        descriptor.extend(pack_12_bits(self.size.height, self.v_blank));
        // The last byte has the high bits of these four lengths, and they have none.
        let vertical = (V_FRONT_PORCH << 4 | V_SYNC) as u8;
        descriptor.extend([H_FRONT_PORCH as u8, H_SYNC as u8, vertical, 0]);
        descriptor.extend(pack_12_bits(millimetres.width, millimetres.height));
        descriptor.extend(NO_BORDERS);
        descriptor.push(SYNC_FLAGS);
        descriptor
    }
}

/// The low bytes of two 12-bit numbers, and then the high four bits of each.
fn pack_12_bits(first: u32, second: u32) -> [u8; 3] {
    [first as u8, second as u8, (first >> 8 << 4 | second >> 8) as u8]
}
