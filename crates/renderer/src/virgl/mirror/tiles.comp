// Brings a head's mirror up to date, and writes out the tiles that the device must get. One work group does one
// tile of 64x64 pixels, and each of its invocations a block of 4x4.
#version 430
layout(local_size_x = 16, local_size_y = 16) in;

// The guest's new pixels. Only those within `area` are valid.
layout(binding = 0) uniform sampler2D picture;
// The pixels as 0x00RRGGBB, tile after tile.
layout(std430, binding = 0) buffer Mirror { uint mirror[]; };
layout(std430, binding = 1) buffer State {
    // The words of `words` that are taken.
    uint used;
    // For each tile: when it was last sent as YUV, or zero if it was last sent exactly.
    uint yuv_time[];
};
// For each work group: zero if it sends nothing, and else its place in `words` with the flags below.
layout(std430, binding = 2) writeonly buffer Places { uint places[]; };
layout(std430, binding = 3) writeonly buffer Words { uint words[]; };

// Rectangles are their left, top, right and bottom.
layout(location = 0) uniform uvec4 area;
layout(location = 1) uniform uvec4 video;
// The size of the head, and the first tile's column and row.
layout(location = 2) uniform uvec4 grid;
// The time in milliseconds, how long a YUV tile may stand still, and whether the mirror is new.
layout(location = 3) uniform uvec4 clock;

const uint IS_SENT = 1u;
const uint IS_YUV = 2u;
const uint TILE = 64u;
const uint PIXEL_WORDS = TILE * TILE;
const uint LUMA_WORDS = PIXEL_WORDS / 4u;
const uint YUV_WORDS = LUMA_WORDS * 3u / 2u;
// A smaller change, such as a typed letter, does not make a tile YUV.
const uint MOTION_PIXELS = 256u;

shared uint changed_pixels;
shared uint place;

bool contains(uvec4 rect, uvec2 point) {
    return all(greaterThanEqual(point, rect.xy)) && all(lessThan(point, rect.zw));
}

// Red, green and blue, from 0 to 1.
vec3 colour_of(uint pixel) {
    return unpackUnorm4x8(pixel).bgr;
}

// BT.601 with limited range.
float luma_of(uint pixel) {
    return (16.0 + dot(colour_of(pixel), vec3(65.481, 128.553, 24.966))) / 255.0;
}

vec2 chroma_of(uvec4 square) {
    vec3 mean = (colour_of(square.x) + colour_of(square.y) + colour_of(square.z) + colour_of(square.w)) / 4.0;
    return (128.0 + vec2(dot(mean, vec3(-37.797, -74.203, 112.0)), dot(mean, vec3(112.0, -93.786, -18.214)))) / 255.0;
}

// Decides how the tile is sent, and takes room for it.
uint choose_place(uint index, uvec2 corner) {
    uint now = clock.x;
    bool is_new = clock.z != 0u;
    bool was_yuv = !is_new && yuv_time[index] != 0u;
    bool is_in_video = contains(video, corner) && contains(video, min(corner + TILE, grid.xy) - 1u);
    if (is_in_video && !is_new && changed_pixels >= (was_yuv ? 1u : MOTION_PIXELS)) {
        yuv_time[index] = max(now, 1u);
        return atomicAdd(used, YUV_WORDS) | IS_SENT | IS_YUV;
    }
    bool has_stopped = was_yuv && (!is_in_video || now - yuv_time[index] >= clock.y);
    if (is_new || changed_pixels > 0u || has_stopped) {
        yuv_time[index] = 0u;
        return atomicAdd(used, PIXEL_WORDS) | IS_SENT;
    }
    return 0u;
}

void main() {
    uvec2 tile = grid.zw + gl_WorkGroupID.xy;
    uint index = tile.y * ((grid.x + TILE - 1u) / TILE) + tile.x;
    uvec2 block = gl_LocalInvocationID.xy * 4u;
    if (gl_LocalInvocationIndex == 0u) changed_pixels = 0u;
    barrier();

    uvec4 rows[4];
    uint changes = 0u;
    for (uint y = 0u; y < 4u; y++) {
        for (uint x = 0u; x < 4u; x++) {
            uvec2 point = tile * TILE + block + uvec2(x, y);
            uint at = index * PIXEL_WORDS + (block.y + y) * TILE + block.x + x;
            uint old = clock.z != 0u ? 0u : mirror[at];
            uint pixel = old;
            if (contains(area, point)) pixel = packUnorm4x8(vec4(texelFetch(picture, ivec2(point), 0).bgr, 0.0));
            if (pixel != old) changes++;
            if (pixel != old || clock.z != 0u) mirror[at] = pixel;
            rows[y][x] = pixel;
        }
    }
    atomicAdd(changed_pixels, changes);
    barrier();

    if (gl_LocalInvocationIndex == 0u) {
        place = choose_place(index, tile * TILE);
        places[gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x] = place;
    }
    barrier();

    uint start = place & ~(IS_SENT | IS_YUV);
    if ((place & IS_YUV) != 0u) {
        for (uint y = 0u; y < 4u; y++) {
            vec4 lumas = vec4(luma_of(rows[y].x), luma_of(rows[y].y), luma_of(rows[y].z), luma_of(rows[y].w));
            words[start + ((block.y + y) * TILE + block.x) / 4u] = packUnorm4x8(lumas);
        }
        for (uint y = 0u; y < 4u; y += 2u) {
            vec4 chromas = vec4(chroma_of(uvec4(rows[y].xy, rows[y + 1u].xy)), chroma_of(uvec4(rows[y].zw, rows[y + 1u].zw)));
            words[start + LUMA_WORDS + ((block.y + y) / 2u * TILE + block.x) / 4u] = packUnorm4x8(chromas);
        }
    } else if ((place & IS_SENT) != 0u) {
        for (uint y = 0u; y < 4u; y++) {
            for (uint x = 0u; x < 4u; x++) words[start + (block.y + y) * TILE + block.x + x] = rows[y][x];
        }
    }
}
