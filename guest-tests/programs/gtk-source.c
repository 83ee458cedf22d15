// Prints the number of the GdkInputSource that GTK 3 takes the virtgpud tablet for. A mouse is 0.
// GTK is loaded at run time, so that building this needs none of its headers.

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

// GLib's GList.
struct list {
    void *data;
    struct list *next;
};

enum { ALL_POINTING_DEVICES = 7 };

int main(void) {
    void *gdk = dlopen("libgdk-3.so.0", RTLD_NOW);
    if (!gdk) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    void (*init)(int *, char ***) = dlsym(gdk, "gdk_init");
    void *(*default_display)(void) = dlsym(gdk, "gdk_display_get_default");
    void *(*default_seat)(void *) = dlsym(gdk, "gdk_display_get_default_seat");
    struct list *(*devices)(void *, int) = dlsym(gdk, "gdk_seat_get_slaves");
    const char *(*name)(void *) = dlsym(gdk, "gdk_device_get_name");
    int (*source)(void *) = dlsym(gdk, "gdk_device_get_source");

    init(NULL, NULL);
    for (struct list *it = devices(default_seat(default_display()), ALL_POINTING_DEVICES); it; it = it->next) {
        if (strstr(name(it->data), "virtgpud tablet"))
            printf("%d\n", source(it->data));
    }
    return 0;
}
