/* Runs virgl streams on virglrenderer, each in a new context with new resources.
 *
 * Each message on stdin is a count of words, and then those. The first has the length of a backing, and
 * eleven words for each resource. Every later one is a stream, and is answered on stdout with one byte:
 * whether virglrenderer has accepted it. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>
#include <virglrenderer.h>

enum { CONTEXT = 1, SECONDS_A_STREAM = 60, MAX_RESOURCES = 64 };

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

int main(void) {
    struct virgl_renderer_callbacks callbacks = {.version = 1, .write_fence = note_fence};
    if (virgl_renderer_init(&callbacks, VIRGL_RENDERER_USE_EGL | VIRGL_RENDERER_USE_SURFACELESS, &callbacks)) return 1;
    /* virglrenderer learns some of its limits only when it is asked for them. */
    uint32_t version, caps_bytes;
    virgl_renderer_get_cap_set(2, &version, &caps_bytes);
    void *caps = malloc(caps_bytes);
    virgl_renderer_fill_caps(2, version, caps);
    free(caps);

    uint32_t words;
    uint32_t *world = read_message(&words);
    const uint32_t backing_bytes = world[0];
    struct virgl_renderer_resource_create_args *resources = (void *)(world + 1);
    const size_t count = (words - 1) * sizeof *world / sizeof *resources;
    if (count > MAX_RESOURCES) return 1;
    /* Every other backing is in two pieces, which virglrenderer treats differently. */
    struct iovec backings[MAX_RESOURCES][2];
    for (size_t i = 0; i < count; i++) {
        const size_t pieces = 1 + i % 2;
        for (size_t piece = 0; piece < pieces; piece++)
            backings[i][piece] = (struct iovec){calloc(1, backing_bytes / pieces), backing_bytes / pieces};
    }

    for (uint32_t fence = 1;; fence++) {
        uint32_t *stream = read_message(&words);
        alarm(SECONDS_A_STREAM);
        virgl_renderer_context_create(CONTEXT, 1, "-");
        virgl_renderer_force_ctx_0();
        for (size_t i = 0; i < count; i++) {
            if (virgl_renderer_resource_create(&resources[i], NULL, 0)) return 1;
            virgl_renderer_resource_attach_iov(resources[i].handle, backings[i], 1 + i % 2);
            virgl_renderer_ctx_attach_resource(CONTEXT, resources[i].handle);
        }
        const int is_accepted = virgl_renderer_submit_cmd(stream, CONTEXT, words) == 0;
        free(stream);
        virgl_renderer_create_fence(fence, 0);
        for (virgl_renderer_poll(); last_fence != fence; virgl_renderer_poll()) usleep(100);

        virgl_renderer_context_destroy(CONTEXT);
        for (size_t i = 0; i < count; i++) {
            virgl_renderer_resource_detach_iov(resources[i].handle, NULL, NULL);
            virgl_renderer_resource_unref(resources[i].handle);
        }
        alarm(0);
        putchar(is_accepted);
        fflush(stdout);
    }
}
