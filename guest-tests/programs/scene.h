/* An asymmetric GL scene. `guest-tests/scene.rs` knows where each colour belongs. */
#pragma once

#include <GL/gl.h>

#include "common.h"

/* The corners are in hundredths of the window, from its top left. */
static inline void box(int left, int top, int right, int bottom, float depth, unsigned colour)
{
    glColor3ub(colour >> 16, colour >> 8, colour);
    glBegin(GL_QUADS);
    glVertex3f(left, top, depth);
    glVertex3f(right, top, depth);
    glVertex3f(right, bottom, depth);
    glVertex3f(left, bottom, depth);
    glEnd();
}

static inline void draw_scene(int width, int height, unsigned frame)
{
    if (frame == 0) {
        printf("GL_RENDERER: %s\n", glGetString(GL_RENDERER));
        fflush(stdout);
    }
    glViewport(0, 0, width, height);
    glLoadIdentity();
    glOrtho(0, 100, 100, 0, -1, 1);
    glEnable(GL_DEPTH_TEST);
    glClearColor(0x20 / 255.0f, 0x30 / 255.0f, 0x40 / 255.0f, 1);
    glClear(GL_COLOR_BUFFER_BIT | GL_DEPTH_BUFFER_BIT);
    box(10, 10, 40, 30, 0.5f, 0xff0000);
    /* Drawn later but further away, so the red box hides its corner. */
    box(30, 20, 90, 40, 0, 0x00ff00);
    box(10, 50, 20, 90, 0, 0x0000ff);
    /* Its colour counts the frames. */
    box(70, 70, 90, 90, 0, 0x800000 | (frame & 0xffff));
}
