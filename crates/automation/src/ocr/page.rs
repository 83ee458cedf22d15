//! Making a screen look like the printed page that Tesseract expects: dark letters on white, and large.
//!
//! A screen has many backgrounds, light and dark. So a pixel's ink is how far it is from the most usual
//! colour around it. Borders and the edges of buttons are then rubbed out, or they would be read as letters.

use virtgpud_screen::{Image, Size, scale};

/// In each column, this many rows share one background: the median of the pixels up to `REACH` away.
const CELL: usize = 2;
const REACH: usize = 10;
/// The faintest letters that are made fully dark. Anything fainter is taken for a shadow or a gradient.
const FAINTEST: u8 = 64;
/// A straight run of ink this long is no part of a letter.
const RULE_LENGTH: usize = 28;
/// Tesseract's time and memory grow with the pixels. This is a 4K screen at twice its size.
const MAX_ENLARGED_PIXELS: usize = 4 * 3840 * 2160;

pub struct Page {
    size: Size,
    /// 0 is paper.
    ink: Vec<u8>,
}

impl Page {
    /// Each side is `reduction` times shorter than the picture's.
    pub fn of(picture: &Image, reduction: u32) -> Self {
        let size = Size::new(picture.size.width / reduction, picture.size.height / reduction);
        let (width, height) = (size.width as usize, size.height as usize);
        let grey: Vec<u8> = picture.pixels.iter().copied().map(brightness).collect();
        let whole_blocks = Size::new(size.width * reduction, size.height * reduction);
        let grey = scale::grey(&grey, picture.size, whole_blocks, size);
        let mut ink = contrast(&grey, width, height);
        rub_out_rules(&mut ink, width, height);
        darken(&mut ink, width, height);
        Self { size, ink }
    }

    pub fn is_worth_reading_at(&self, scale: u32) -> bool {
        (scale == 1 || self.size.area() * scale.pow(2) as usize <= MAX_ENLARGED_PIXELS)
            && self.ink.iter().any(|&ink| ink > 127)
    }

    /// A PGM file, enlarged by linear interpolation.
    pub fn file(&self, scale: u32) -> Vec<u8> {
        let size = Size::new(self.size.width * scale, self.size.height * scale);
        let ink = scale::grey(&self.ink, self.size, self.size, size);
        let mut file = format!("P5 {} {} 255\n", size.width, size.height).into_bytes();
        file.extend(ink.iter().map(|ink| 255 - ink));
        file
    }
}

fn brightness(pixel: u32) -> u8 {
    let [blue, green, red, _] = pixel.to_le_bytes().map(u32::from);
    ((77 * red + 120 * green + 59 * blue) >> 8) as u8
}

/// How far each pixel's brightness is from the median around it.
fn contrast(grey: &[u8], width: usize, height: usize) -> Vec<u8> {
    let mut ink = vec![0; grey.len()];
    for top in (0..height).step_by(CELL) {
        let rows = top.saturating_sub(REACH)..height.min(top + CELL + REACH);
        let column = |x: usize| rows.clone().map(move |y| y * width + x);
        let mut window = Median::default();
        (0..REACH.min(width)).flat_map(column).for_each(|at| window.add(grey[at], 1));
        for x in 0..width {
            for (x, change) in [(x + REACH, 1), (x.wrapping_sub(REACH + 1), -1)] {
                if x < width {
                    column(x).for_each(|at| window.add(grey[at], change));
                }
            }
            let background = window.value();
            for at in (top..height.min(top + CELL)).map(|y| y * width + x) {
                ink[at] = grey[at].abs_diff(background);
            }
        }
    }
    ink
}

/// The median of a set of values that changes a little at a time.
struct Median {
    counts: [i32; 256],
    total: i32,
    last: u8,
    /// How many are less than `last`.
    below: i32,
}

impl Default for Median {
    fn default() -> Self {
        Self { counts: [0; 256], total: 0, last: 0, below: 0 }
    }
}

impl Median {
    fn add(&mut self, value: u8, change: i32) {
        self.counts[usize::from(value)] += change;
        self.total += change;
        self.below += if value < self.last { change } else { 0 };
    }

    fn value(&mut self) -> u8 {
        while self.below > self.total / 2 {
            self.last -= 1;
            self.below -= self.counts[usize::from(self.last)];
        }
        while self.below + self.counts[usize::from(self.last)] <= self.total / 2 {
            self.below += self.counts[usize::from(self.last)];
            self.last += 1;
        }
        self.last
    }
}

fn rub_out_rules(ink: &mut [u8], width: usize, height: usize) {
    let before = ink.to_vec();
    let rows = (0..height).map(|y| (y * width, 1, width));
    for (start, step, length) in rows.chain((0..width).map(|x| (x, width, height))) {
        let mut run = 0;
        for index in 0..=length {
            if index < length && before[start + index * step] >= FAINTEST / 4 {
                run += 1;
            } else if std::mem::take(&mut run) >= RULE_LENGTH {
                let rule = (0..index).rev().map(|index| start + index * step);
                rule.take_while(|&at| before[at] >= FAINTEST / 4).for_each(|at| ink[at] = 0);
            }
        }
    }
}

/// Makes the strongest ink of each neighbourhood black, so that grey labels are read like the others.
fn darken(ink: &mut [u8], width: usize, height: usize) {
    let (columns, rows) = (width.div_ceil(REACH) + 2, height.div_ceil(REACH) + 2);
    let cell = |at: usize| (at / width / REACH + 1) * columns + at % width / REACH + 1;
    let mut strongest = vec![FAINTEST; columns * rows];
    for (at, &ink) in ink.iter().enumerate().filter(|(_, ink)| **ink > FAINTEST) {
        strongest[cell(at)] = strongest[cell(at)].max(ink);
    }
    for (at, ink) in ink.iter_mut().enumerate().filter(|(_, ink)| **ink > 0) {
        let around = [cell(at) - columns, cell(at), cell(at) + columns];
        let full = around.iter().flat_map(|&middle| &strongest[middle - 1..=middle + 1]).max();
        *ink = (u32::from(*ink) * 255 / u32::from(*full.unwrap_or(&255))) as u8;
    }
}
