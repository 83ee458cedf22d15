//! The NAL units of a frame in Annex B.

/// The type of a key frame's slices.
const IDR_SLICE: u8 = 5;
/// The types of the sequence parameter set and the picture parameter set.
const SPS: u8 = 7;
const PPS: u8 = 8;
/// A sequence parameter set begins with its type, its profile, its constraints and its level.
const MIN_SPS_BYTES: usize = 4;

/// The units of `frame`, without their start codes. None is empty.
pub fn units(frame: &[u8]) -> impl Iterator<Item = &[u8]> {
    openh264::nal_units(frame).map(without_start_code).filter(|unit| !unit.is_empty())
}

/// Whether a decoder can begin with `frame`.
pub fn is_key(frame: &[u8]) -> bool {
    parameter_sets(frame).is_some() && find(frame, IDR_SLICE).is_some()
}

/// The sequence parameter set and the picture parameter set of a key frame.
pub fn parameter_sets(frame: &[u8]) -> Option<(&[u8], &[u8])> {
    let sps = find(frame, SPS).filter(|sps| sps.len() >= MIN_SPS_BYTES)?;
    Some((sps, find(frame, PPS)?))
}

fn find(frame: &[u8], kind: u8) -> Option<&[u8]> {
    const TYPE_MASK: u8 = 0x1f;
    units(frame).find(|unit| unit[0] & TYPE_MASK == kind)
}

/// Strips the start code from a unit. A unit never ends in zero, so trailing zeros belong to the
/// next start code, and go too.
fn without_start_code(mut unit: &[u8]) -> &[u8] {
    while let [rest @ .., 0] = unit {
        unit = rest;
    }
    &unit[unit.iter().position(|&byte| byte == 1).map_or(0, |one| one + 1)..]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn whatever_passes_for_a_key_frame_can_begin_a_file(
            frame in prop::collection::vec(prop::sample::select(&[0, 0, 0, 0, 1, 1, 5, 7, 8][..]), 0..200),
        ) {
            let can_begin = |(sps, pps)| mp4_atom::Avcc::new(sps, pps).is_ok();
            prop_assert!(!is_key(&frame) || parameter_sets(&frame).is_some_and(can_begin));
        }
    }
}
