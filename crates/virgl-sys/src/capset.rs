//! Asking virglrenderer which capability sets it was built with.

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
