//! Reading virglrenderer's capability sets, and adding what we offer beyond the library.

use std::ops::Range;

/// The bytes of the field `renderer` in `struct virgl_caps_v2`.
const RENDERER_FIELD: Range<usize> = 696..760;
// The offsets of three words in that structure, and bits of the first two.
const CAPABILITY_BITS: usize = 392;
const CAPABILITY_BITS_V2: usize = 688;
const MAX_VIDEO_MEMORY: usize = 692;
const VIRGL_CAP_ARB_BUFFER_STORAGE: u32 = 1 << 31;
const VIRGL_CAP_V2_VIDEO_MEMORY: u32 = 1 << 2;

unsafe extern "C" {
    safe fn virgl_renderer_get_cap_set(id: u32, max_version: &mut u32, max_size: &mut u32);
}

/// Whether the library was built with the capset `id`. It need not have started.
pub fn is_built_in(id: u32) -> bool {
    let mut max_version = 0;
    let mut max_size = 0;
    virgl_renderer_get_cap_set(id, &mut max_version, &mut max_size);
    max_size != 0
}

/// The name of the host's OpenGL renderer, from the latest version of the capset VIRGL2.
pub fn renderer_name(virgl2: &[u8]) -> Option<String> {
    let field = virgl2.get(RENDERER_FIELD)?;
    let name = field.split(|&byte| byte == 0).next()?;
    Some(String::from_utf8_lossy(name).into_owned())
}

/// Has a version of the capset VIRGL2 say that there is ARB_buffer_storage.
pub fn set_buffer_storage(virgl2: &mut [u8]) {
    change_word(virgl2, CAPABILITY_BITS, |bits| bits | VIRGL_CAP_ARB_BUFFER_STORAGE);
}

/// Has a version of the capset VIRGL2 say that the GPU has this many `bytes` of memory.
pub fn set_video_memory(virgl2: &mut [u8], bytes: u64) {
    let mebibytes = u32::try_from(bytes >> 20).unwrap_or(u32::MAX);
    change_word(virgl2, CAPABILITY_BITS_V2, |bits| bits | VIRGL_CAP_V2_VIDEO_MEMORY);
    change_word(virgl2, MAX_VIDEO_MEMORY, |_| mebibytes);
}

/// Changes the word at `offset`, unless the capset ends before that.
fn change_word(capset: &mut [u8], offset: usize, change: impl FnOnce(u32) -> u32) {
    if let Some(word) = capset.get_mut(offset..).and_then(<[u8]>::first_chunk_mut) {
        *word = change(u32::from_le_bytes(*word)).to_le_bytes();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_ends_at_its_nul_and_a_short_capset_has_none() {
        let mut capset = vec![b'x'; 1024];
        capset[RENDERER_FIELD][..5].copy_from_slice(b"zink\0");
        assert_eq!(renderer_name(&capset).unwrap(), "zink");
        assert_eq!(renderer_name(&capset[..700]), None);
    }
}
