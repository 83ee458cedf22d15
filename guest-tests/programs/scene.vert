#version 450
// One instance is one box of boxes.h, as a strip of four corners.
layout(location = 0) in ivec4 edges;
layout(location = 1) in vec4 colour;
layout(location = 0) out flat vec3 shade;

void main()
{
    vec2 corner = vec2(edges[(gl_VertexIndex & 1) * 2], edges[1 + (gl_VertexIndex & 2)]);
    gl_Position = vec4(corner / 50.0 - 1.0, 0.0, 1.0);
    shade = colour.bgr;
}
