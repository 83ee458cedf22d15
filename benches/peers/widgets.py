"""A window of GTK's usual widgets. It prints each label's place and text, as X Y WIDTH HEIGHT TEXT."""

import gi

gi.require_version("Gtk", "3.0")
from gi.repository import GLib, Gtk


def styled(widget: Gtk.Widget, style: str) -> Gtk.Widget:
    widget.get_style_context().add_class(style)
    return widget


def report(widget: Gtk.Widget) -> None:
    if isinstance(widget, Gtk.Label) and widget.get_mapped():
        place = widget.get_allocation()
        print(*widget.translate_coordinates(window, 0, 0), place.width, place.height, widget.get_text(), flush=True)
    elif isinstance(widget, Gtk.Container):
        widget.forall(report)


menu, tabs = Gtk.MenuBar(), Gtk.Notebook()
for name in ("File", "Edit", "View", "Bookmarks", "Tools", "Help"):
    menu.add(Gtk.MenuItem(label=name))
for name in ("General", "Privacy", "Network settings", "Advanced"):
    tabs.append_page(Gtk.Box(), Gtk.Label(label=name))
rows = [
    [menu],
    [tabs],
    [Gtk.Button(label=name) for name in ("OK", "Cancel", "Save as…", "No", "Yes", "Go back", "Print 2 copies")],
    [styled(Gtk.Button(label=name), "suggested-action") for name in ("Apply", "Sign in", "Install now")],
    [styled(Gtk.Button(label=name), "destructive-action") for name in ("Delete", "Empty trash")],
    [Gtk.Button(label=name, sensitive=False) for name in ("Undo", "Next page")],
    [Gtk.CheckButton(label=name, active=len(name) > 12) for name in ("Remember me", "Show hidden items", "Wi-Fi")],
    [Gtk.RadioButton(label=name) for name in ("Portrait", "Landscape", "A4 (210 x 297 mm)")],
    [Gtk.LinkButton(label="Forgot your password?"), styled(Gtk.Label(label="Last changed 14:05"), "dim-label")],
    [
        Gtk.Label(label=text, use_markup=True)
        for text in (
            "<span size='xx-large' weight='bold'>Welcome</span>",
            "<small>Version 3.24.1</small>",
            "<i>Untitled</i>",
        )
    ],
    [Gtk.Label(label=text) for text in ("/home/user/report_2.txt", "Downloading: 87%", "user@example.org")],
]
page = Gtk.Box(orientation=Gtk.Orientation.VERTICAL, spacing=14, margin=20)
for widgets in rows:
    row = Gtk.Box(spacing=16)
    for widget in widgets:
        row.add(widget)
    page.add(row)
window = Gtk.Window(default_width=1280, default_height=800, decorated=False, child=page)
window.show_all()
GLib.timeout_add_seconds(2, lambda: report(window) or print("end", flush=True))
Gtk.main()
