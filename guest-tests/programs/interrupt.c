/* Has a program wait between two of its virgl commands, even where those are in one stream.
 *
 * Without INTERRUPT_AFTER, it only writes to /run/draws how many commands have drawn or copied. With it, after
 * that many of them, it writes a line to the pipe /run/paused, and waits for a writer of the pipe /run/resume. */

#include "preload.h"

enum { CLEAR = 7, DRAW_VBO = 8, BLIT = 16, RESOURCE_COPY_REGION = 17, LAUNCH_GRID = 37, CLEAR_TEXTURE = 47 };

static int draws, has_waited;

static int is_draw(uint8_t opcode) {
    return opcode == CLEAR || opcode == DRAW_VBO || opcode == BLIT || opcode == RESOURCE_COPY_REGION ||
           opcode == LAUNCH_GRID || opcode == CLEAR_TEXTURE;
}

static void write_number(const char *path, int number) {
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    dprintf(file, "%d\n", number);
    close(file);
}

/* Submits the first `bytes` of a stream, waits, and submits the rest. */
static int submit_in_two(int fd, struct drm_virtgpu_execbuffer *whole, uint32_t bytes) {
    struct drm_virtgpu_execbuffer first = *whole;
    first.size = bytes;
    first.flags &= ~VIRTGPU_EXECBUF_FENCE_FD_OUT;
    if (real_ioctl(fd, DRM_IOCTL_VIRTGPU_EXECBUFFER, &first)) abort();
    has_waited = 1;
    write_number("/run/paused", draws);
    close(open("/run/resume", O_RDONLY));
    whole->command += bytes;
    whole->size -= bytes;
    return real_ioctl(fd, DRM_IOCTL_VIRTGPU_EXECBUFFER, whole);
}

static int intercept(int fd, unsigned long request, void *argument) {
    if (!is_ioctl(request, DRM_IOCTL_VIRTGPU_EXECBUFFER) || has_waited) return real_ioctl(fd, request, argument);
    struct drm_virtgpu_execbuffer *submission = argument;
    const uint32_t *stream = (const uint32_t *)(uintptr_t)submission->command;
    const char *after = getenv("INTERRUPT_AFTER");
    for (uint32_t position = 0; position < submission->size / sizeof *stream;) {
        draws += is_draw(stream[position]);
        position += 1 + (stream[position] >> 16);
        if (after && draws >= atoi(after)) return submit_in_two(fd, submission, position * sizeof *stream);
    }
    write_number("/run/draws", draws);
    return real_ioctl(fd, request, argument);
}
