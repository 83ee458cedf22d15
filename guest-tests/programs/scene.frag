#version 450
layout(location = 0) in flat vec3 shade;
layout(location = 0) out vec4 pixel;

void main()
{
    pixel = vec4(shade, 1.0);
}
