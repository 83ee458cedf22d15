/* The scene in OpenGL. */
#pragma once

#include <GL/gl.h>

#include "boxes.h"
#include "common.h"

static inline void draw_box(struct box box)
{
    glColor3ub(box.colour >> 16, box.colour >> 8, box.colour);
    glBegin(GL_QUADS);
    glVertex3f(box.left, box.top, box.depth);
    glVertex3f(box.right, box.top, box.depth);
    glVertex3f(box.right, box.bottom, box.depth);
    glVertex3f(box.left, box.bottom, box.depth);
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
    glClearColor(BACKGROUND);
    glClear(GL_COLOR_BUFFER_BIT | GL_DEPTH_BUFFER_BIT);
    for (unsigned index = 0; index < BOXES; index++)
        draw_box(scene_box(index, frame));
}
