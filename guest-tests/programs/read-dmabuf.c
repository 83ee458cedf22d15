/* Imports the dma-buf on stdin as a window would, and writes its pixels to stdout.
 * The arguments are NODE WIDTH HEIGHT STRIDE FOURCC. */
#include <fcntl.h>
#include <gbm.h>

#include "common.h"

int main(int count, char **arguments)
{
    REQUIRE(count == 6);
    struct gbm_import_fd_data data = {0, atoi(arguments[2]), atoi(arguments[3]), atoi(arguments[4]), atoi(arguments[5])};
    struct gbm_bo *buffer = gbm_bo_import(gbm_create_device(open(arguments[1], O_RDWR)), GBM_BO_IMPORT_FD, &data, 0);
    REQUIRE(buffer);
    uint32_t stride;
    void *mapping = NULL;
    const char *pixels = gbm_bo_map(buffer, 0, 0, data.width, data.height, GBM_BO_TRANSFER_READ, &stride, &mapping);
    REQUIRE(pixels);
    for (uint32_t y = 0; y < data.height; y++)
        fwrite(pixels + y * stride, 4, data.width, stdout);
    return 0;
}
