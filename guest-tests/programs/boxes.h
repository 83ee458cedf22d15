/* An asymmetric scene. `guest-tests/scene.rs` knows where each colour belongs. */
#pragma once

#define BACKGROUND 0x20 / 255.0f, 0x30 / 255.0f, 0x40 / 255.0f, 1
#define BOXES 4

/* The corners are in hundredths of the window, from its top left. */
struct box {
    int left, top, right, bottom;
    float depth;
    unsigned colour;
};

/* From front to back. */
static inline struct box scene_box(unsigned index, unsigned frame)
{
    const struct box boxes[BOXES] = {
        {10, 10, 40, 30, 0.5f, 0xff0000},
        /* The red box hides its corner. */
        {30, 20, 90, 40, 0, 0x00ff00},
        {10, 50, 20, 90, 0, 0x0000ff},
        /* Its colour counts the frames. */
        {70, 70, 90, 90, 0, 0x800000 | (frame & 0xffff)},
    };
    return boxes[index];
}
