"""Renders Blender's default cube and a ball of rough metal with EEVEE, into the file named after `--`."""

import sys

import bpy
import gpu

bpy.ops.mesh.primitive_uv_sphere_add(location=(1.5, -1.5, 1.0), radius=0.8)
bpy.ops.object.shade_smooth()
metal = bpy.data.materials.new("Metal")
metal.use_nodes = True
surface = metal.node_tree.nodes["Principled BSDF"]
surface.inputs["Base Color"].default_value = (0.9, 0.5, 0.2, 1.0)
surface.inputs["Metallic"].default_value = 1.0
surface.inputs["Roughness"].default_value = 0.3
bpy.context.object.data.materials.append(metal)
sky = bpy.data.worlds["World"].node_tree.nodes["Background"]
sky.inputs["Color"].default_value = (0.2, 0.3, 0.5, 1.0)

scene = bpy.context.scene
scene.render.engine = "BLENDER_EEVEE_NEXT"
scene.eevee.taa_render_samples = 1
scene.render.resolution_x = 240
scene.render.resolution_y = 160
scene.render.image_settings.color_mode = "RGB"
scene.render.filepath = sys.argv[-1]
bpy.ops.render.render(write_still=True)
print("renderer:", gpu.platform.renderer_get())
