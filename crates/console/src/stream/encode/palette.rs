//! Pixels of few colours, as indices into a palette.

const SLOTS: usize = 1024;
/// So many pixels are looked up as one if they are alike.
const GROUP: usize = 8;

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
        self.indices.resize(pixels.len(), 0);
        // A hash table of positions in `colours`, counted from 1.
        let mut slots = [0u16; SLOTS];
        let colours = &mut self.colours;
        let mut index_of = |colour: u32| {
            let mut slot = colour.wrapping_mul(0x9e37_79b1) as usize >> 22;
            while slots[slot] != 0 && colours[usize::from(slots[slot]) - 1] != colour {
                slot = (slot + 1) % SLOTS;
            }
            if slots[slot] == 0 {
                (colours.len() < limit).then(|| colours.push(colour))?;
                slots[slot] = colours.len() as u16;
            }
            Some((slots[slot] - 1) as u8)
        };
        // Most of a desktop is flat, and in the rest a branch for each pixel would be a guess.
        pixels.chunks(GROUP).zip(self.indices.chunks_mut(GROUP)).all(|(group, indices)| {
            match (<&[u32; GROUP]>::try_from(group), <&mut [u8; GROUP]>::try_from(&mut *indices)) {
                (Ok(group), Ok(indices)) if *group == [group[0]; GROUP] => {
                    index_of(group[0]).map(|index| *indices = [index; GROUP]).is_some()
                }
                _ => (group.iter().zip(indices))
                    .all(|(&colour, index)| index_of(colour).map(|it| *index = it).is_some()),
            }
        })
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
