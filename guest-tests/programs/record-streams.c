/* Records the first resources and virgl streams of a program, in the file that RECORDING names.
 *
 * Each entry is a word for its kind, a count of words, and then those. A resource has its id, ten words that
 * describe it, and the length of its backing. */

#include "preload.h"

#include <sys/uio.h>

enum { RESOURCE, STREAM };
enum { MAX_RESOURCES = 60, MAX_STREAM_WORDS = 20000 };

static uint32_t ids[MAX_RESOURCES], resources, stream_words;
static int has_ended;

static void record(uint32_t kind, const void *words, uint32_t count) {
    int file = open(getenv("RECORDING"), O_WRONLY | O_CREAT | O_APPEND, 0600);
    uint32_t header[] = {kind, count};
    struct iovec parts[] = {{header, sizeof header}, {(void *)words, count * sizeof *header}};
    if (writev(file, parts, 2) < 0) abort();
    close(file);
}

static void record_resource(const struct drm_virtgpu_resource_create *it) {
    /* A recording has no entry for a resource's end, so it ends where an id is used again. */
    for (uint32_t index = 0; index < resources; index++) has_ended |= ids[index] == it->res_handle;
    has_ended |= resources == MAX_RESOURCES;
    if (has_ended) return;
    ids[resources++] = it->res_handle;
    const uint32_t words[] = {it->res_handle, it->target,     it->format,     it->bind,       it->width, it->height,
                              it->depth,      it->array_size, it->last_level, it->nr_samples, it->flags, it->size};
    record(RESOURCE, words, sizeof words / sizeof *words);
}

static void record_stream(const struct drm_virtgpu_execbuffer *it) {
    const uint32_t count = it->size / sizeof(uint32_t);
    stream_words += count;
    has_ended |= stream_words > MAX_STREAM_WORDS;
    if (!has_ended) record(STREAM, (const void *)(uintptr_t)it->command, count);
}

static int intercept(int fd, unsigned long request, void *argument) {
    const int status = real_ioctl(fd, request, argument);
    if (status == 0 && is_ioctl(request, DRM_IOCTL_VIRTGPU_RESOURCE_CREATE)) record_resource(argument);
    if (status == 0 && is_ioctl(request, DRM_IOCTL_VIRTGPU_EXECBUFFER)) record_stream(argument);
    return status;
}
