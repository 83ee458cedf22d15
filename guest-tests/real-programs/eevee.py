"""Renders Blender's default cube and a shiny ball with EEVEE, into the file named after `--`."""

import sys

import bpy
import gpu

bpy.ops.mesh.primitive_uv_sphere_add(location=(1.5, -1.5, 1.0), radius=0.8)
bpy.ops.object.shade_smooth()
material = bpy.data.materials["Material"]
surface = material.node_tree.nodes["Principled BSDF"]
surface.inputs["Base Color"].default_value = (0.8, 0.2, 0.1, 1.0)
surface.inputs["Roughness"].default_value = 0.3
bpy.context.object.data.materials.append(material)

scene = bpy.context.scene
scene.render.engine = "BLENDER_EEVEE_NEXT"
scene.eevee.taa_render_samples = 1
scene.render.resolution_x = 240
scene.render.resolution_y = 160
scene.render.image_settings.color_mode = "RGB"
scene.render.filepath = sys.argv[-1]
bpy.ops.render.render(write_still=True)
print("renderer:", gpu.platform.renderer_get())
