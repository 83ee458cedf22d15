/* Shows frames from a disk that no CPU has copied. The disk writes into a memfd's pages, and those
 * same pages, as a udmabuf, are the framebuffer. Each line on stdin is the number of a frame. */
#define _GNU_SOURCE
#include <drm_fourcc.h>
#include <linux/udmabuf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "card.h"

int main(int count, char **arguments)
{
    REQUIRE(count == 2);
    int card = open_card(), disk = open(arguments[1], O_RDONLY | O_DIRECT);
    struct head head = find_head(card, 0, 0, 0);
    uint32_t width = head.mode.hdisplay, height = head.mode.vdisplay;
    ssize_t size = width * height * 4;

    int pages = memfd_create("frame", MFD_ALLOW_SEALING);
    REQUIRE(disk >= 0 && !ftruncate(pages, size) && !fcntl(pages, F_ADD_SEALS, F_SEAL_SHRINK));
    void *pixels = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, pages, 0);
    int buffer = ioctl(open("/dev/udmabuf", O_RDWR), UDMABUF_CREATE, &(struct udmabuf_create){pages, 0, 0, size});
    uint32_t handles[4] = {0}, framebuffer;
    REQUIRE(pixels != MAP_FAILED && buffer >= 0 && !drmPrimeFDToHandle(card, buffer, handles));
    REQUIRE(!drmModeAddFB2(card, width, height, DRM_FORMAT_XRGB8888, handles, (uint32_t[4]){width * 4},
                           (uint32_t[4]){0}, &framebuffer, 0));
    REQUIRE(!drmModeSetCrtc(card, head.crtc, framebuffer, 0, 0, &head.connector, 1, &head.mode));

    for (unsigned frame; scanf("%u", &frame) == 1;) {
        REQUIRE(pread(disk, pixels, size, frame * size) == size);
        REQUIRE(!drmModeDirtyFB(card, framebuffer, NULL, 0));
    }
    return 0;
}
