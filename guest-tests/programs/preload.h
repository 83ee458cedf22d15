/* For libraries that a program gets through LD_PRELOAD, and that stand between Mesa and the virtio-gpu driver. */

#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <virtgpu_drm.h>

/* The library defines this. It gets every ioctl of the program. */
static int intercept(int fd, unsigned long request, void *argument);

/* Mesa may know a longer structure for an ioctl than our headers do, so the size is not compared. */
static int is_ioctl(unsigned long request, unsigned long known) {
    return _IOC_TYPE(request) == _IOC_TYPE(known) && _IOC_NR(request) == _IOC_NR(known);
}

static int real_ioctl(int fd, unsigned long request, void *argument) {
    return syscall(SYS_ioctl, fd, request, argument);
}

int ioctl(int fd, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    return intercept(fd, request, argument);
}
