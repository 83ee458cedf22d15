//! The fields of `struct virgl_caps_v2`, in their order, and how the values of two renderers compare.

use std::ops::Range;

use self::Rule::*;
use super::WORD_BYTES;

pub struct Field {
    pub name: &'static str,
    pub words: usize,
    pub rule: Rule,
}

/// What each word of a field means.
#[derive(Clone, Copy)]
pub enum Rule {
    /// Each bit is a feature, but for the `quirks`, which the guest must work around.
    Flags {
        names: &'static [&'static str],
        quirks: u32,
    },
    /// Each bit is a format that can be used in this way.
    Formats,
    Maximum,
    /// A power of two.
    Alignment,
    SignedMinimum,
    FloatMinimum,
    FloatMaximum,
    /// No program fails if this changes.
    Information,
}

/// Where in a capset the field `name` lies. The name must be in [`FIELDS`].
pub fn bytes_of(name: &str) -> Range<usize> {
    let mut start = 0;
    for field in FIELDS {
        let end = start + field.words * WORD_BYTES;
        if field.name == name {
            return start..end;
        }
        start = end;
    }
    unreachable!("a capset has no field {name}")
}

const fn field(name: &'static str, words: usize, rule: Rule) -> Field {
    Field { name, words, rule }
}

#[rustfmt::skip]
pub const FIELDS: &[Field] = &[
    field("max_version", 1, Information),
    field("sampler", 16, Formats),
    field("render", 16, Formats),
    field("depthstencil", 16, Formats),
    field("vertexbuffer", 16, Formats),
    field("bset", 1, Flags { names: BOOL_SET, quirks: 0 }),
    field("glsl_level", 1, Maximum),
    field("max_texture_array_layers", 1, Maximum),
    field("max_streamout_buffers", 1, Maximum),
    field("max_dual_source_render_targets", 1, Maximum),
    field("max_render_targets", 1, Maximum),
    field("max_samples", 1, Maximum),
    field("prim_mask", 1, Flags { names: &[], quirks: 0 }),
    field("max_tbo_size", 1, Maximum),
    field("max_uniform_blocks", 1, Maximum),
    field("max_viewports", 1, Maximum),
    field("max_texture_gather_components", 1, Maximum),
    field("min_aliased_point_size", 1, FloatMinimum),
    field("max_aliased_point_size", 1, FloatMaximum),
    field("min_smooth_point_size", 1, FloatMinimum),
    field("max_smooth_point_size", 1, FloatMaximum),
    field("min_aliased_line_width", 1, FloatMinimum),
    field("max_aliased_line_width", 1, FloatMaximum),
    field("min_smooth_line_width", 1, FloatMinimum),
    field("max_smooth_line_width", 1, FloatMaximum),
    field("max_texture_lod_bias", 1, FloatMaximum),
    field("max_geom_output_vertices", 1, Maximum),
    field("max_geom_total_output_components", 1, Maximum),
    field("max_vertex_outputs", 1, Maximum),
    field("max_vertex_attribs", 1, Maximum),
    field("max_shader_patch_varyings", 1, Maximum),
    field("min_texel_offset", 1, SignedMinimum),
    field("max_texel_offset", 1, Maximum),
    field("min_texture_gather_offset", 1, SignedMinimum),
    field("max_texture_gather_offset", 1, Maximum),
    field("texture_buffer_offset_alignment", 1, Alignment),
    field("uniform_buffer_offset_alignment", 1, Alignment),
    field("shader_buffer_offset_alignment", 1, Alignment),
    field("capability_bits", 1, Flags { names: CAPABILITIES, quirks: HOST_IS_GLES | BGRA_SRGB_IS_EMULATED }),
    field("sample_locations", 8, Information),
    field("max_vertex_attrib_stride", 1, Maximum),
    field("max_shader_buffer_frag_compute", 1, Maximum),
    field("max_shader_buffer_other_stages", 1, Maximum),
    field("max_shader_image_frag_compute", 1, Maximum),
    field("max_shader_image_other_stages", 1, Maximum),
    field("max_image_samples", 1, Maximum),
    field("max_compute_work_group_invocations", 1, Maximum),
    field("max_compute_shared_memory_size", 1, Maximum),
    field("max_compute_grid_size", 3, Maximum),
    field("max_compute_block_size", 3, Maximum),
    field("max_texture_2d_size", 1, Maximum),
    field("max_texture_3d_size", 1, Maximum),
    field("max_texture_cube_size", 1, Maximum),
    field("max_combined_shader_buffers", 1, Maximum),
    field("max_atomic_counters", 6, Maximum),
    field("max_atomic_counter_buffers", 6, Maximum),
    field("max_combined_atomic_counters", 1, Maximum),
    field("max_combined_atomic_counter_buffers", 1, Maximum),
    field("host_feature_check_version", 1, Maximum),
    field("readback", 16, Formats),
    field("scanout", 16, Formats),
    field("capability_bits_v2", 1, Flags { names: CAPABILITIES_V2, quirks: DIFFERENT_GPU | SCANOUT_USES_GBM }),
    field("max_video_memory", 1, Information),
    field("renderer", 16, Information),
    field("max_anisotropy", 1, FloatMaximum),
    field("max_texture_samplers", 1, Maximum),
    field("multisample", 16, Formats),
    field("max_const_buffer_size", 6, Maximum),
    field("num_video_caps", 1, Maximum),
    field("video_caps", 128, Information),
    field("max_uniform_block_size", 1, Maximum),
    field("max_tcs_outputs", 1, Maximum),
    field("max_tes_outputs", 1, Maximum),
];

const HOST_IS_GLES: u32 = 1 << 19;
const BGRA_SRGB_IS_EMULATED: u32 = 1 << 29;
const DIFFERENT_GPU: u32 = 1 << 5;
const SCANOUT_USES_GBM: u32 = 1 << 8;

// The names of flags, from bit 0 up.
#[rustfmt::skip]
const BOOL_SET: &[&str] = &[
    "indep_blend_enable", "indep_blend_func", "cube_map_array", "shader_stencil_export",
    "conditional_render", "start_instance", "primitive_restart", "blend_eq_sep", "instanceid",
    "vertex_element_instance_divisor", "seamless_cube_map", "occlusion_query", "timer_query",
    "streamout_pause_resume", "texture_multisample", "fragment_coord_conventions", "depth_clip_disable",
    "seamless_cube_map_per_texture", "ubo", "color_clamping", "poly_stipple", "mirror_clamp",
    "texture_query_lod", "has_fp64", "has_tessellation_shaders", "has_indirect_draw",
    "has_sample_shading", "has_cull", "conditional_render_inverted", "derivative_control",
    "polygon_offset_clamp", "transform_feedback_overflow_query",
];
#[rustfmt::skip]
const CAPABILITIES: &[&str] = &[
    "tgsi_invariant", "texture_view", "set_min_samples", "copy_image", "tgsi_precise", "txqs",
    "memory_barrier", "compute_shader", "fb_no_attach", "robust_buffer_access", "tgsi_fbfetch",
    "shader_clock", "texture_barrier", "tgsi_components", "guest_may_init_log", "srgb_write_control",
    "qbo", "transfer", "fbo_mixed_color_formats", "host_is_gles", "bind_command_args",
    "multi_draw_indirect", "indirect_params", "transform_feedback3", "3d_astc", "indirect_input_addr",
    "copy_transfer", "clip_halfz", "app_tweak_support", "bgra_srgb_is_emulated", "clear_texture",
    "arb_buffer_storage",
];
#[rustfmt::skip]
const CAPABILITIES_V2: &[&str] = &[
    "blend_equation", "untyped_resource", "video_memory", "meminfo", "string_marker", "different_gpu",
    "implicit_msaa", "copy_transfer_both_directions", "scanout_uses_gbm", "sso", "texture_shadow_lod",
    "vs_vertex_layer", "vs_viewport_index", "pipeline_statistics_query", "draw_parameters",
    "group_vote", "mirror_clamp_to_edge", "mirror_clamp",
];
