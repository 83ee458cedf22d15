/* Runs virgl streams on virglrenderer, each in a new context with new resources.
 *
 * Each message on stdin is a count of words, and then those. They come in pairs: twelve words for each
 * resource, and then a stream. A pair is answered on stdout with one byte: whether virglrenderer has accepted
 * the stream. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>
#include <virglrenderer.h>

enum { CONTEXT = 1, SECONDS_A_STREAM = 60, MAX_RESOURCES = 64 };

struct resource {
    struct virgl_renderer_resource_create_args creation;
    uint32_t backing_bytes;
};

static uint32_t last_fence;

static void note_fence(void *cookie, uint32_t fence) {
    (void)cookie;
    last_fence = fence;
}

/* The message has an allocation of its own, so that a read past its end is noticed. */
static uint32_t *read_message(uint32_t *words) {
    if (fread(words, sizeof *words, 1, stdin) != 1) exit(0);
    uint32_t *message = calloc(*words, sizeof *message);
    if (!message || fread(message, sizeof *message, *words, stdin) != *words) exit(1);
    return message;
}

/* The backing is in one or two `pieces`, which virglrenderer treats differently. */
static void create_resource(struct resource *resource, struct iovec *backing, size_t pieces) {
    for (size_t piece = 0; piece < pieces; piece++) {
        const size_t bytes = (resource->backing_bytes + piece) / pieces;
        backing[piece] = (struct iovec){calloc(1, bytes), bytes};
    }
    if (virgl_renderer_resource_create(&resource->creation, NULL, 0)) return;
    virgl_renderer_resource_attach_iov(resource->creation.handle, backing, pieces);
    virgl_renderer_ctx_attach_resource(CONTEXT, resource->creation.handle);
}

int main(void) {
    struct virgl_renderer_callbacks callbacks = {.version = 1, .write_fence = note_fence};
    if (virgl_renderer_init(&callbacks, VIRGL_RENDERER_USE_EGL | VIRGL_RENDERER_USE_SURFACELESS, &callbacks)) return 1;
    /* virglrenderer learns some of its limits only when it is asked for them. */
    uint32_t version, caps_bytes;
    virgl_renderer_get_cap_set(2, &version, &caps_bytes);
    void *caps = malloc(caps_bytes);
    virgl_renderer_fill_caps(2, version, caps);
    free(caps);

    for (uint32_t fence = 1;; fence++) {
        uint32_t words;
        struct resource *resources = (void *)read_message(&words);
        const size_t count = words * sizeof words / sizeof *resources;
        if (count > MAX_RESOURCES) return 1;
        uint32_t *stream = read_message(&words);
        alarm(SECONDS_A_STREAM);
        virgl_renderer_context_create(CONTEXT, 1, "-");
        virgl_renderer_force_ctx_0();
        struct iovec backings[MAX_RESOURCES][2] = {0};
        for (size_t i = 0; i < count; i++) create_resource(&resources[i], backings[i], 1 + i % 2);
        const int is_accepted = virgl_renderer_submit_cmd(stream, CONTEXT, words) == 0;
        free(stream);
        virgl_renderer_create_fence(fence, 0);
        for (virgl_renderer_poll(); last_fence != fence; virgl_renderer_poll()) usleep(100);

        virgl_renderer_context_destroy(CONTEXT);
        for (size_t i = 0; i < count; i++) {
            virgl_renderer_resource_detach_iov(resources[i].creation.handle, NULL, NULL);
            virgl_renderer_resource_unref(resources[i].creation.handle);
            free(backings[i][0].iov_base);
            free(backings[i][1].iov_base);
        }
        free(resources);
        alarm(0);
        putchar(is_accepted);
        fflush(stdout);
    }
}
