/* Draws known pixels into plain buffers. It reads commands from stdin, one a line:
 *
 *   show HEAD WIDTH HEIGHT     set a mode (0 0: the preferred one) and show the test pattern
 *   patch X Y WIDTH HEIGHT     paint the whole buffer magenta, but transfer only this
 *   cursor X Y HOT_X HOT_Y     show the test cursor with its top-left corner at X, Y
 */
#include <string.h>
#include <sys/mman.h>
#include <virtgpu_drm.h>

#include "card.h"

struct buffer {
    uint32_t handle, width, height, pitch, *pixels;
};

static struct buffer new_buffer(int card, uint32_t width, uint32_t height)
{
    struct buffer buffer = {.width = width, .height = height};
    uint64_t size, offset;
    REQUIRE(!drmModeCreateDumbBuffer(card, width, height, 32, 0, &buffer.handle, &buffer.pitch, &size));
    REQUIRE(!drmModeMapDumbBuffer(card, buffer.handle, &offset));
    buffer.pixels = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, card, offset);
    REQUIRE(buffer.pixels != MAP_FAILED);
    return buffer;
}

/* Linux 6.12 transfers all of a dumb buffer whatever its damage, so a partial update needs this kind. */
static struct buffer new_resource(int card, uint32_t width, uint32_t height)
{
    struct drm_virtgpu_resource_create create = {
        .target = 2, .format = 2, .bind = 2, .width = width, .height = height, .depth = 1, .array_size = 1,
        .size = width * height * 4,
    };
    REQUIRE(!drmIoctl(card, DRM_IOCTL_VIRTGPU_RESOURCE_CREATE, &create));
    struct drm_virtgpu_map map = {.handle = create.bo_handle};
    REQUIRE(!drmIoctl(card, DRM_IOCTL_VIRTGPU_MAP, &map));
    uint32_t *pixels = mmap(NULL, create.size, PROT_READ | PROT_WRITE, MAP_SHARED, card, map.offset);
    REQUIRE(pixels != MAP_FAILED);
    return (struct buffer){create.bo_handle, width, height, width * 4, pixels};
}

static void transfer(int card, struct buffer buffer, uint32_t x, uint32_t y, uint32_t width, uint32_t height)
{
    struct drm_virtgpu_3d_transfer_to_host request = {
        .bo_handle = buffer.handle, .box = {x, y, 0, width, height, 1}, .offset = y * buffer.pitch + x * 4,
    };
    REQUIRE(!drmIoctl(card, DRM_IOCTL_VIRTGPU_TRANSFER_TO_HOST, &request));
    /* Without 3D, Linux does not fence a transfer. It does fence a creation, which queues behind. */
    struct drm_virtgpu_3d_wait wait = {.handle = new_resource(card, 1, 1).handle};
    REQUIRE(!drmIoctl(card, DRM_IOCTL_VIRTGPU_WAIT, &wait));
}

static uint32_t show(int card, struct head head, struct buffer buffer)
{
    uint32_t framebuffer;
    REQUIRE(!drmModeAddFB(card, buffer.width, buffer.height, 24, 32, buffer.pitch, buffer.handle, &framebuffer));
    REQUIRE(!drmModeSetCrtc(card, head.crtc, framebuffer, 0, 0, &head.connector, 1, &head.mode));
    return framebuffer;
}

static void fill(struct buffer buffer, uint32_t left, uint32_t top, uint32_t width, uint32_t height, uint32_t colour)
{
    for (uint32_t y = top; y < top + height; y++)
        for (uint32_t x = left; x < left + width; x++)
            buffer.pixels[y * buffer.pitch / 4 + x] = colour;
}

int main(void)
{
    int card = open_card();
    struct head head = {0};
    struct buffer shown = {0};
    char line[100];
    while (fgets(line, sizeof line, stdin)) {
        unsigned a, b, c, d;
        if (sscanf(line, "show %u %u %u", &a, &b, &c) == 3) {
            head = find_head(card, a, b, c);
            shown = new_buffer(card, head.mode.hdisplay, head.mode.vdisplay);
            for (uint32_t y = 0; y < shown.height; y++)
                for (uint32_t x = 0; x < shown.width; x++)
                    shown.pixels[y * shown.pitch / 4 + x] =
                        (x & 255) << 16 | (y & 255) << 8 | ((a * 37 + (x >> 8) * 16 + (y >> 8)) & 255);
            show(card, head, shown);
        } else if (sscanf(line, "patch %u %u %u %u", &a, &b, &c, &d) == 4) {
            struct buffer copy = new_resource(card, shown.width, shown.height);
            for (uint32_t y = 0; y < shown.height; y++)
                memcpy(&copy.pixels[y * copy.width], &shown.pixels[y * shown.pitch / 4], copy.pitch);
            transfer(card, copy, 0, 0, copy.width, copy.height);
            uint32_t framebuffer = show(card, head, copy);
            fill(copy, 0, 0, copy.width, copy.height, 0xff00ff);
            transfer(card, copy, a, b, c, d);
            REQUIRE(!drmModeDirtyFB(card, framebuffer, &(drmModeClip){a, b, a + c, b + d}, 1));
        } else {
            REQUIRE(sscanf(line, "cursor %u %u %u %u", &a, &b, &c, &d) == 4);
            struct buffer cursor = new_buffer(card, 64, 64);
            fill(cursor, 0, 0, 40, 8, 0xffff0000);
            fill(cursor, 0, 8, 8, 16, 0x80000080);
            REQUIRE(!drmModeSetCursor2(card, head.crtc, cursor.handle, 64, 64, c, d));
            REQUIRE(!drmModeMoveCursor(card, head.crtc, a, b));
        }
    }
    return 0;
}
