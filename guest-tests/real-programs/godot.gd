# A lit ball and a box on a floor, with shadows, under a sky.
extends SceneTree

func add_shape(mesh: Mesh, colour: Color, position: Vector3) -> void:
	var shape := MeshInstance.new()
	shape.mesh = mesh
	shape.material_override = SpatialMaterial.new()
	shape.material_override.albedo_color = colour
	shape.translation = position
	root.add_child(shape)

func _init() -> void:
	var ground := PlaneMesh.new()
	ground.size = Vector2(12, 12)
	add_shape(ground, Color.seagreen, Vector3(0, -1, 0))
	add_shape(SphereMesh.new(), Color.orangered, Vector3(-1.5, 0, 0))
	add_shape(CubeMesh.new(), Color.royalblue, Vector3(1.5, 0, -1))

	var sun := DirectionalLight.new()
	sun.rotation_degrees = Vector3(-50, 30, 0)
	sun.shadow_enabled = true
	root.add_child(sun)

	var camera := Camera.new()
	camera.translation = Vector3(0, 1.5, 5)
	camera.rotation_degrees = Vector3(-15, 0, 0)
	camera.environment = Environment.new()
	camera.environment.background_mode = Environment.BG_COLOR
	camera.environment.background_color = Color.skyblue
	camera.current = true
	root.add_child(camera)
