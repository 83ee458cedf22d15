/* Preloaded, it hides every mode but 1280x720. glmark2 takes the largest, and the peer passes on
 * QEMU's EDID, which goes beyond 4K. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <xf86drmMode.h>

drmModeConnectorPtr drmModeGetConnector(int card, uint32_t id)
{
    drmModeConnectorPtr connector = ((drmModeConnectorPtr(*)(int, uint32_t))dlsym(RTLD_NEXT, __func__))(card, id);
    int kept = 0;
    for (int i = 0; i < connector->count_modes; i++)
        if (connector->modes[i].hdisplay == 1280 && connector->modes[i].vdisplay == 720)
            connector->modes[kept++] = connector->modes[i];
    connector->count_modes = kept;
    return connector;
}
