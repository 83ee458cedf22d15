//! Pixels of few colours, as indices into a palette.

/// The hash table of colours has 2 to this power slots, and so is never more than a quarter full.
const SLOT_BITS: u32 = 10;
const SLOTS: usize = 1 << SLOT_BITS;
/// The multiplier of Fibonacci hashing.
const GOLDEN_RATIO: u32 = 0x9e37_79b1;
/// So many pixels are looked up as one if they are alike.
const GROUP: usize = 8;

/// The colours of a rectangle. Its buffers are reused from one rectangle to the next.
#[derive(Default)]
pub struct Palette {
    pub colours: Vec<u32>,
    /// Each pixel's position in `colours`.
    pub indices: Vec<u8>,
}

impl Palette {
    /// Makes this the palette of `pixels`. Gives up and returns false as soon as they turn out to have
    /// more than `limit` colours, which may be at most 256.
    pub fn build(&mut self, pixels: &[u32], limit: usize) -> bool {
        self.colours.clear();
        self.indices.resize(pixels.len(), 0);
        // A hash table of positions in `colours`, counted from 1.
        let mut slots = [0u16; SLOTS];
        let colours = &mut self.colours;
        let mut index_of = |colour: u32| {
            let mut slot = (colour.wrapping_mul(GOLDEN_RATIO) >> (u32::BITS - SLOT_BITS)) as usize;
            while slots[slot] != 0 && colours[usize::from(slots[slot]) - 1] != colour {
                slot = (slot + 1) % SLOTS;
            }
            if slots[slot] == 0 {
                if colours.len() >= limit {
                    return None;
                }
                colours.push(colour);
                slots[slot] = colours.len() as u16;
            }
            Some((slots[slot] - 1) as u8)
        };
        // Most of a desktop is flat. In the rest, comparing each pixel with its neighbour would be a
        // branch that the CPU cannot predict, so whole groups are compared.
        for (group, indices) in pixels.chunks(GROUP).zip(self.indices.chunks_mut(GROUP)) {
            if let Ok(group) = <&[u32; GROUP]>::try_from(group)
                && let Ok(indices) = <&mut [u8; GROUP]>::try_from(&mut *indices)
                && *group == [group[0]; GROUP]
            {
                let Some(index) = index_of(group[0]) else { return false };
                *indices = [index; GROUP];
                continue;
            }
            for (&colour, index) in group.iter().zip(indices) {
                let Some(found) = index_of(colour) else { return false };
                *index = found;
            }
        }
        true
    }

    /// Appends the indices at `bits` each, the leftmost highest, with each row on whole bytes.
    pub fn pack(&self, width: u32, bits: usize, out: &mut Vec<u8>) {
        for group in self.indices.chunks(width as usize).flat_map(|row| row.chunks(8 / bits)) {
            let packed = group.iter().fold(0, |byte, index| byte << bits | index);
            let padding = 8 - group.len() * bits;
            out.push(packed << padding);
        }
    }
}
