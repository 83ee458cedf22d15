//! The capset, in which a renderer tells the guest's driver what it can do.
//!
//! VIRGL2's is `struct virgl_caps_v2`, and VIRGL's is the first part of that.

mod layout;

use self::layout::{FIELDS, Field, Rule};
use crate::format;

const WORD_BYTES: usize = size_of::<u32>();
const ARB_BUFFER_STORAGE: u32 = 1 << 31;
const V2_VIDEO_MEMORY: u32 = 1 << 2;

/// The name of the host's OpenGL renderer, unless the capset ends before that.
pub fn renderer_name(capset: &[u8]) -> Option<String> {
    let field = capset.get(layout::bytes_of("renderer"))?;
    let name = field.split(|&byte| byte == 0).next()?;
    Some(String::from_utf8_lossy(name).into_owned())
}

pub fn has_buffer_storage(capset: &[u8]) -> bool {
    let field = capset.get(layout::bytes_of("capability_bits")).unwrap_or_default();
    words(field).any(|bits| bits & ARB_BUFFER_STORAGE != 0)
}

/// Has a capset say that there is ARB_buffer_storage.
pub fn set_buffer_storage(capset: &mut [u8]) {
    change_word(capset, "capability_bits", |bits| bits | ARB_BUFFER_STORAGE);
}

/// Has a capset say that the GPU has this many `bytes` of memory.
pub fn set_video_memory(capset: &mut [u8], bytes: u64) {
    let mebibytes = u32::try_from(bytes >> 20).unwrap_or(u32::MAX);
    change_word(capset, "capability_bits_v2", |bits| bits | V2_VIDEO_MEMORY);
    change_word(capset, "max_video_memory", |_| mebibytes);
}

/// Takes out of `capset` all that `other` lacks.
pub fn keep_common(capset: &mut [u8], other: &[u8]) {
    let (own_words, _) = capset.as_chunks_mut::<WORD_BYTES>();
    for ((own, other), (field, _)) in own_words.iter_mut().zip(words(other)).zip(layout()) {
        *own = field.rule.common(u32::from_le_bytes(*own), other).to_le_bytes();
    }
}

/// Names each thing that `offered` promises, and that a renderer with the capset `target` lacks.
pub fn lacks(offered: &[u8], target: &[u8]) -> Vec<String> {
    let target = words(target).chain(std::iter::repeat(0));
    let mut lacks = Vec::new();
    for ((offered, target), (field, index)) in words(offered).zip(target).zip(layout()) {
        let common = field.rule.common(offered, target);
        if common != offered {
            lacks.extend(field.describe_lack(index, offered, common));
        }
    }
    lacks.dedup();
    lacks
}

impl Field {
    /// Describes the difference between two values of the field's word number `index`.
    fn describe_lack(&self, index: usize, offered: u32, common: u32) -> Vec<String> {
        let name = self.name;
        let changed_bits = (0..u32::BITS).filter(|bit| (offered ^ common) >> bit & 1 == 1);
        let number = |show: fn(u32) -> String| {
            vec![format!("{name} {} (it has {})", show(offered), show(common))]
        };
        match self.rule {
            Rule::Flags { names, quirks } => {
                let describe = |bit: u32| match names.get(bit as usize) {
                    Some(flag) if quirks >> bit & 1 == 1 => format!("freedom from {flag}"),
                    Some(flag) => flag.to_string(),
                    None => format!("bit {bit} of {name}"),
                };
                changed_bits.map(describe).collect()
            }
            Rule::Formats => {
                let describe = |number: u32| {
                    let format = format::name(number).map_or(number.to_string(), String::from);
                    format!("{name} format {format}")
                };
                changed_bits.map(|bit| describe(index as u32 * u32::BITS + bit)).collect()
            }
            Rule::Maximum | Rule::Alignment => number(|word| word.to_string()),
            Rule::SignedMinimum => number(|word| word.cast_signed().to_string()),
            Rule::FloatMinimum | Rule::FloatMaximum => {
                number(|word| f32::from_bits(word).to_string())
            }
            Rule::Information => Vec::new(),
        }
    }
}

impl Rule {
    /// The most that can be promised of two renderers.
    fn common(self, own: u32, other: u32) -> u32 {
        let floats = [own, other].map(f32::from_bits);
        match self {
            Self::Flags { quirks, .. } => (own & other) | ((own | other) & quirks),
            Self::Formats => own & other,
            Self::Maximum => own.min(other),
            Self::Alignment => own.max(other),
            Self::SignedMinimum => own.cast_signed().max(other.cast_signed()).cast_unsigned(),
            Self::FloatMinimum => floats[0].max(floats[1]).to_bits(),
            Self::FloatMaximum => floats[0].min(floats[1]).to_bits(),
            Self::Information => own,
        }
    }
}

/// For each word of a capset, its field and its index in that.
fn layout() -> impl Iterator<Item = (&'static Field, usize)> {
    FIELDS.iter().flat_map(|field| (0..field.words).map(move |index| (field, index)))
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes)
}

/// Changes a field of one word, unless the capset ends before that.
fn change_word(capset: &mut [u8], field: &str, change: impl FnOnce(u32) -> u32) {
    if let Some(word) = capset.get_mut(layout::bytes_of(field)).and_then(<[u8]>::first_chunk_mut) {
        *word = change(u32::from_le_bytes(*word)).to_le_bytes();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BYTES: usize = 1384;

    fn capset(fields: &[(&str, u32)]) -> Vec<u8> {
        let mut capset = vec![0; BYTES];
        for &(field, word) in fields {
            change_word(&mut capset, field, |_| word);
        }
        capset
    }

    #[test]
    fn the_fields_lie_where_the_header_has_them() {
        assert_eq!(layout().count() * WORD_BYTES, BYTES);
        let offsets = ["min_aliased_point_size", "capability_bits", "renderer"]
            .map(|field| layout::bytes_of(field).start);
        assert_eq!(offsets, [308, 392, 696]);
    }

    #[test]
    fn the_name_ends_at_its_nul_and_a_short_capset_has_none() {
        let mut capset = vec![b'x'; 1024];
        capset[layout::bytes_of("renderer")][..5].copy_from_slice(b"zink\0");
        assert_eq!(renderer_name(&capset).unwrap(), "zink");
        assert_eq!(renderer_name(&capset[..700]), None);
    }

    #[test]
    fn each_kind_of_lack_is_named_and_neither_lacks_what_two_have_in_common() {
        let rich = capset(&[
            ("sampler", 0b110),
            ("glsl_level", 430),
            ("min_aliased_point_size", 0.5f32.to_bits()),
            ("max_aliased_line_width", 255f32.to_bits()),
            ("min_texel_offset", (-32i32).cast_unsigned()),
            ("uniform_buffer_offset_alignment", 16),
            ("capability_bits", ARB_BUFFER_STORAGE),
            ("sample_locations", 7),
        ]);
        let poor = capset(&[
            ("sampler", 0b010),
            ("glsl_level", 420),
            ("max_samples", 8),
            ("min_aliased_point_size", 1f32.to_bits()),
            ("max_aliased_line_width", 10f32.to_bits()),
            ("min_texel_offset", (-8i32).cast_unsigned()),
            ("uniform_buffer_offset_alignment", 256),
            ("capability_bits", 1 << 19),
        ]);
        let expected = [
            "sampler format B8G8R8X8_UNORM",
            "glsl_level 430 (it has 420)",
            "min_aliased_point_size 0.5 (it has 1)",
            "max_aliased_line_width 255 (it has 10)",
            "min_texel_offset -32 (it has -8)",
            "uniform_buffer_offset_alignment 16 (it has 256)",
            "freedom from host_is_gles",
            "arb_buffer_storage",
        ];
        assert_eq!(lacks(&rich, &poor), expected);
        assert_eq!(lacks(&poor, &rich), ["max_samples 8 (it has 0)"]);
        assert_eq!(
            lacks(&poor, &poor[..100]).len(),
            4,
            "a capset that ends early has nothing more"
        );

        let mut common = rich.clone();
        keep_common(&mut common, &poor);
        assert!(lacks(&common, &rich).is_empty() && lacks(&common, &poor).is_empty());
        assert_eq!(lacks(&rich, &common), expected);
        assert!(has_buffer_storage(&rich) && !has_buffer_storage(&common));
    }
}
