//! A theme of pointers that show nothing, for a desktop that would draw its pointer into the picture.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

/// The usual shapes, under X11's names and those of CSS. For any other, programs take the first two.
const SHAPES: &str = "left_ptr default xterm text hand1 hand2 pointer watch wait progress grabbing fleur move \
    crosshair col-resize row-resize sb_h_double_arrow sb_v_double_arrow top_side bottom_side left_side \
    right_side top_left_corner top_right_corner bottom_left_corner bottom_right_corner";
const IMAGE: u32 = 0xfffd_0002;
/// Even, as windows of twice the scale need.
const SIDE: u32 = 2;

/// Makes `folder` one for `XCURSOR_PATH`, which every user can read.
pub fn write_theme(folder: &Path) -> io::Result<()> {
    // An Xcursor file: its header, a table of one entry, and that image's header and pixels.
    let header = [u32::from_le_bytes(*b"Xcur"), 16, 0x1_0000, 1, IMAGE, SIDE, 28];
    let image = [36, IMAGE, SIDE, 1, SIDE, SIDE, 0, 0, 0];
    let words = [&header[..], &image, &[0; (SIDE * SIDE) as usize]].concat();
    let file: Vec<_> = words.into_iter().flat_map(u32::to_le_bytes).collect();
    let open_up = |path: &Path| fs::set_permissions(path, PermissionsExt::from_mode(0o755));
    // GTK asks for Adwaita by name.
    for shapes in ["default", "Adwaita"].map(|theme| folder.join(theme).join("cursors")) {
        fs::create_dir_all(&shapes)?;
        shapes.ancestors().take(3).try_for_each(open_up)?;
        for path in SHAPES.split_whitespace().map(|name| shapes.join(name)) {
            fs::write(&path, &file).and_then(|()| open_up(&path))?;
        }
    }
    Ok(())
}
