/* Animates the scene on head 0 with page flips, forever. */
#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <gbm.h>

#include "card.h"
#include "scene.h"

static EGLConfig find_config(EGLDisplay display)
{
    const EGLint wanted[] = {EGL_RENDERABLE_TYPE, EGL_OPENGL_BIT, EGL_DEPTH_SIZE, 16, EGL_NONE};
    EGLConfig configs[256];
    EGLint count, format;
    REQUIRE(eglChooseConfig(display, wanted, configs, 256, &count));
    for (int i = 0; i < count; i++)
        if (eglGetConfigAttrib(display, configs[i], EGL_NATIVE_VISUAL_ID, &format) && format == GBM_FORMAT_XRGB8888)
            return configs[i];
    fputs("EGL has no XRGB8888\n", stderr);
    exit(1);
}

static uint32_t framebuffer_of(int card, struct gbm_bo *buffer)
{
    uint32_t id = (uintptr_t)gbm_bo_get_user_data(buffer);
    if (!id) {
        REQUIRE(!drmModeAddFB(card, gbm_bo_get_width(buffer), gbm_bo_get_height(buffer), 24, 32,
                              gbm_bo_get_stride(buffer), gbm_bo_get_handle(buffer).u32, &id));
        gbm_bo_set_user_data(buffer, (void *)(uintptr_t)id, NULL);
    }
    return id;
}

int main(void)
{
    int card = open_card();
    struct head head = find_head(card, 0, 0, 0);
    struct gbm_device *gbm = gbm_create_device(card);
    struct gbm_surface *window = gbm_surface_create(gbm, head.mode.hdisplay, head.mode.vdisplay, GBM_FORMAT_XRGB8888,
                                                    GBM_BO_USE_SCANOUT | GBM_BO_USE_RENDERING);
    EGLDisplay display = eglGetPlatformDisplay(EGL_PLATFORM_GBM_KHR, gbm, NULL);
    REQUIRE(window && eglInitialize(display, NULL, NULL) && eglBindAPI(EGL_OPENGL_API));
    EGLConfig config = find_config(display);
    EGLSurface surface = eglCreatePlatformWindowSurface(display, config, window, NULL);
    REQUIRE(eglMakeCurrent(display, surface, surface, eglCreateContext(display, config, EGL_NO_CONTEXT, NULL)));

    struct gbm_bo *shown = NULL;
    for (unsigned frame = 0;; frame++) {
        draw_scene(head.mode.hdisplay, head.mode.vdisplay, frame);
        REQUIRE(eglSwapBuffers(display, surface));
        struct gbm_bo *next = gbm_surface_lock_front_buffer(window);
        if (shown) {
            REQUIRE(!drmModePageFlip(card, head.crtc, framebuffer_of(card, next), DRM_MODE_PAGE_FLIP_EVENT, NULL));
            REQUIRE(!drmHandleEvent(card, &(drmEventContext){.version = 2}));
            gbm_surface_release_buffer(window, shown);
        } else {
            REQUIRE(!drmModeSetCrtc(card, head.crtc, framebuffer_of(card, next), 0, 0, &head.connector, 1, &head.mode));
        }
        shown = next;
    }
}
