/* Animates the scene in an X11 window of 500x400 at 130,70, forever. */
#include <GL/glx.h>

#include "scene.h"

int main(void)
{
    Display *display = XOpenDisplay(NULL);
    REQUIRE(display);
    int wanted[] = {GLX_RGBA, GLX_DOUBLEBUFFER, GLX_RED_SIZE, 8, GLX_DEPTH_SIZE, 16, None};
    XVisualInfo *visual = glXChooseVisual(display, DefaultScreen(display), wanted);
    REQUIRE(visual);
    Window root = DefaultRootWindow(display);
    XSetWindowAttributes attributes = {.colormap = XCreateColormap(display, root, visual->visual, AllocNone)};
    Window window = XCreateWindow(display, root, 130, 70, 500, 400, 0, visual->depth, InputOutput, visual->visual,
                                  CWColormap | CWBorderPixel, &attributes);
    XMapWindow(display, window);
    REQUIRE(glXMakeCurrent(display, window, glXCreateContext(display, visual, NULL, True)));
    for (unsigned frame = 0;; frame++) {
        draw_scene(500, 400, frame);
        glXSwapBuffers(display, window);
    }
}
