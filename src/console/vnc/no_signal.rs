//! The picture of a head that the guest has not turned on.

use crate::screen::{Frame, Pixels, Rect, Size};

const BACKGROUND: u32 = 0x14161a;
const INK: u32 = 0x8a919c;
const TEXT: [&str; 7] = [
    "#   #  ###      #### ###  #### #   #  ###  #    ",
    "##  # #   #    #      #  #     ##  # #   # #    ",
    "##  # #   #    #      #  #     ##  # #   # #    ",
    "# # # #   #     ###   #  #  ## # # # ##### #    ",
    "#  ## #   #        #  #  #   # #  ## #   # #    ",
    "#  ## #   #        #  #  #   # #  ## #   # #    ",
    "#   #  ###     ####  ###  #### #   # #   # #####",
];

pub fn frame(size: Size) -> Frame {
    let mut frame = Frame::solid(size, BACKGROUND);
    let text = Size::new(TEXT[0].len() as u32, TEXT.len() as u32);
    let scale = (size.width.min(size.height * 2) / 320).max(1);
    let (width, height) = (text.width * scale, text.height * scale);
    if let (Some(spare_x), Some(spare_y)) =
        (size.width.checked_sub(width), size.height.checked_sub(height))
    {
        let is_ink = |index: u32| {
            TEXT[(index / width / scale) as usize].as_bytes()[(index % width / scale) as usize]
                == b'#'
        };
        let data: Vec<_> =
            (0..width * height).map(|index| if is_ink(index) { INK } else { BACKGROUND }).collect();
        frame.update(
            Rect::new(spare_x / 2, spare_y / 2, width, height),
            Pixels::packed(&data, width),
        );
    }
    frame
}
