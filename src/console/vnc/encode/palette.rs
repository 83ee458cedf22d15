//! Pixels of few colours, as indices into a palette.

const SLOTS: usize = 1024;

#[derive(Default)]
pub struct Palette {
    pub colours: Vec<u32>,
    /// One for each pixel.
    pub indices: Vec<u8>,
}

impl Palette {
    /// Returns false as soon as `pixels` turn out to have more than `limit` colours, at most 256.
    pub fn build(&mut self, pixels: &[u32], limit: usize) -> bool {
        self.colours.clear();
        self.indices.clear();
        // A hash table of positions in `colours`, counted from 1.
        let mut slots = [0u16; SLOTS];
        for run in pixels.chunk_by(|a, b| a == b) {
            let mut slot = run[0].wrapping_mul(0x9e37_79b1) as usize >> 22;
            while slots[slot] != 0 && self.colours[usize::from(slots[slot]) - 1] != run[0] {
                slot = (slot + 1) % SLOTS;
            }
            if slots[slot] == 0 {
                if self.colours.len() == limit {
                    return false;
                }
                self.colours.push(run[0]);
                slots[slot] = self.colours.len() as u16;
            }
            self.indices.resize(self.indices.len() + run.len(), (slots[slot] - 1) as u8);
        }
        true
    }

    /// Appends the indices at `bits` each, the leftmost highest, with each row on whole bytes.
    pub fn pack(&self, width: u32, bits: usize, out: &mut Vec<u8>) {
        for group in self.indices.chunks(width as usize).flat_map(|row| row.chunks(8 / bits)) {
            out.push(
                group.iter().fold(0, |byte, index| byte << bits | index)
                    << (8 - group.len() * bits),
            );
        }
    }
}
