//! What virglrenderer's capability sets tell about the library and the host.

use std::ops::Range;

/// The bytes of the field `renderer` in `struct virgl_caps_v2`.
const RENDERER_FIELD: Range<usize> = 696..760;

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
