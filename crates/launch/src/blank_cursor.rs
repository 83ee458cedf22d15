//! A cursor theme whose shapes are all invisible, for a desktop that would draw its pointer into the picture.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

/// The usual shapes, under X11's names and those of CSS. For any other shape, programs fall back on the first two.
const SHAPES: &str = "left_ptr default xterm text hand1 hand2 pointer watch wait progress grabbing fleur move \
    crosshair col-resize row-resize sb_h_double_arrow sb_v_double_arrow top_side bottom_side left_side \
    right_side top_left_corner top_right_corner bottom_left_corner bottom_right_corner";
/// The cursor's width and height. It is even, as windows with a scale of 2 need.
const SIDE: u32 = 2;

// The Xcursor file format, under libXcursor's names.
const XCURSOR_MAGIC: u32 = u32::from_le_bytes(*b"Xcur");
const XCURSOR_FILE_VERSION: u32 = 0x1_0000;
const XCURSOR_FILE_HEADER_LEN: u32 = 16;
const XCURSOR_FILE_TOC_LEN: u32 = 12;
const XCURSOR_IMAGE_TYPE: u32 = 0xfffd_0002;
const XCURSOR_IMAGE_VERSION: u32 = 1;
const XCURSOR_IMAGE_HEADER_LEN: u32 = 36;

/// Writes the theme into `folder`, which is meant for `XCURSOR_PATH`. Every user can read it.
pub fn write_theme(folder: &Path) -> io::Result<()> {
    let cursor = transparent_cursor();
    let make_readable = |path: &Path| fs::set_permissions(path, PermissionsExt::from_mode(0o755));
    // GTK asks for Adwaita by name.
    for theme in ["default", "Adwaita"] {
        let theme = folder.join(theme);
        let shapes = theme.join("cursors");
        fs::create_dir_all(&shapes)?;
        for parent in [folder, &theme, &shapes] {
            make_readable(parent)?;
        }
        for name in SHAPES.split_whitespace() {
            let path = shapes.join(name);
            fs::write(&path, &cursor)?;
            make_readable(&path)?;
        }
    }
    Ok(())
}

/// An Xcursor file with one image, all of whose pixels are transparent.
fn transparent_cursor() -> Vec<u8> {
    let image_count = 1;
    let header = [XCURSOR_MAGIC, XCURSOR_FILE_HEADER_LEN, XCURSOR_FILE_VERSION, image_count];
    let table_entry = [XCURSOR_IMAGE_TYPE, SIDE, XCURSOR_FILE_HEADER_LEN + XCURSOR_FILE_TOC_LEN];
    let image_header =
        [XCURSOR_IMAGE_HEADER_LEN, XCURSOR_IMAGE_TYPE, SIDE, XCURSOR_IMAGE_VERSION, SIDE, SIDE];
    let hotspot_and_delay = [0; 3];
    let pixels = [0; (SIDE * SIDE) as usize];
    let words = [&header[..], &table_entry, &image_header, &hotspot_and_delay, &pixels].concat();
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}
