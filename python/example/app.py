"""The program under test: a slider, and a button that applies it."""

import gi

gi.require_version("Gtk", "3.0")
from gi.repository import Gtk

slider = Gtk.Scale.new_with_range(Gtk.Orientation.HORIZONTAL, 0, 100, 1)
slider.set_draw_value(False)
status = Gtk.Label(label="Nothing is saved")
button = Gtk.Button(label="Save as")
button.connect("clicked", lambda _: status.set_label(f"The volume is {slider.get_value():.0f}"))

row = Gtk.Box(spacing=20)
row.pack_start(Gtk.Label(label="Quiet"), False, False, 0)
row.pack_start(slider, True, True, 0)
row.pack_start(Gtk.Label(label="Loud"), False, False, 0)
rows = Gtk.Box(orientation=Gtk.Orientation.VERTICAL, spacing=30, margin=60)
for widget in (row, button, status):
    rows.add(widget)
window = Gtk.Window(default_width=640, default_height=400, decorated=False, child=rows)
window.connect("destroy", Gtk.main_quit)
window.show_all()
Gtk.main()
