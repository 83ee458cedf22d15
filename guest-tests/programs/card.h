/* Finding a head and one of its modes. */
#pragma once

#include <fcntl.h>
#include <xf86drm.h>
#include <xf86drmMode.h>

#include "common.h"

struct head {
    uint32_t crtc, connector;
    drmModeModeInfo mode;
};

static inline int open_card(void)
{
    int card = open("/dev/dri/card0", O_RDWR | O_CLOEXEC);
    REQUIRE(card >= 0);
    return card;
}

/* With a width of 0, the head's preferred mode. */
static inline struct head find_head(int card, unsigned index, unsigned width, unsigned height)
{
    const drmModeRes *all = drmModeGetResources(card);
    REQUIRE(all && (int)index < all->count_connectors);
    const drmModeConnector *connector = drmModeGetConnector(card, all->connectors[index]);
    REQUIRE(connector);
    for (int i = 0; i < connector->count_modes; i++) {
        drmModeModeInfo mode = connector->modes[i];
        if (width ? mode.hdisplay == width && mode.vdisplay == height : (mode.type & DRM_MODE_TYPE_PREFERRED) != 0)
            return (struct head){all->crtcs[index], connector->connector_id, mode};
    }
    fprintf(stderr, "head %u has no mode %ux%u\n", index, width, height);
    exit(1);
}
