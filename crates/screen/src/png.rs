//! Writing and reading PNG files.

use std::io::{self, Cursor, Write};

use super::{Frame, Image, Size};
use crate::limits::MODE_SIDE;

/// The size of the IDAT chunks that we write.
const CHUNK_BYTES: usize = 64 << 10;

/// Encodes a picture quickly, without alpha.
pub fn encode(image: &Image) -> io::Result<Vec<u8>> {
    let rows = image.pixels.chunks(image.size.width.max(1) as usize);
    write(image.size, png::ColorType::Rgb, png::Compression::Fast, rows.map(to_rgb))
}

/// Encodes a frame quickly, without alpha, and without a copy of all its pixels.
pub fn encode_frame(frame: &Frame) -> io::Result<Vec<u8>> {
    let mut pixels = Vec::new();
    let bands = frame.bands().map(|band| {
        frame.read(band, &mut pixels);
        to_rgb(&pixels)
    });
    write(frame.size(), png::ColorType::Rgb, png::Compression::Fast, bands)
}

/// Encodes a picture with the pixels' top bytes as their alpha. This is for files that are kept, so
/// it takes longer and makes them smaller.
pub fn encode_with_alpha(image: &Image) -> io::Result<Vec<u8>> {
    let rgba = image.pixels.iter().flat_map(|pixel| pixel.rotate_left(8).to_be_bytes());
    write(image.size, png::ColorType::Rgba, png::Compression::Balanced, [rgba.collect()])
}

fn to_rgb(pixels: &[u32]) -> Vec<u8> {
    let mut rgb = vec![[0; 3]; pixels.len()];
    for (bytes, pixel) in rgb.iter_mut().zip(pixels) {
        let [_, red, green, blue] = pixel.to_be_bytes();
        *bytes = [red, green, blue];
    }
    rgb.into_flattened()
}

fn write(
    size: Size,
    colour: png::ColorType,
    compression: png::Compression,
    samples: impl IntoIterator<Item = Vec<u8>>,
) -> io::Result<Vec<u8>> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, size.width, size.height);
    encoder.set_color(colour);
    encoder.set_compression(compression);
    let mut writer = encoder.write_header()?;
    let mut stream = writer.stream_writer_with_size(CHUNK_BYTES)?;
    for part in samples {
        stream.write_all(&part)?;
    }
    stream.finish()?;
    writer.finish()?;
    Ok(file)
}

/// Reads any kind of PNG into `0xAARRGGBB`. Colour profiles and gamma are not applied.
pub fn decode(file: &[u8]) -> io::Result<Image> {
    let mut decoder = png::Decoder::new(Cursor::new(file));
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let mut reader = decoder.read_info()?;
    let size = Size::new(reader.info().width, reader.info().height);
    if size.width.max(size.height) > *MODE_SIDE.end() {
        return Err(io::Error::other(format!("at {size}, it is larger than any screen")));
    }
    let samples = reader.output_color_type().0.samples();
    let mut bytes = vec![0; size.area() * samples];
    reader.next_frame(&mut bytes)?;
    let argb = |samples: &[u8]| match *samples {
        [grey] => [255, grey, grey, grey],
        [grey, alpha] => [alpha, grey, grey, grey],
        [red, green, blue] => [255, red, green, blue],
        _ => [samples[3], samples[0], samples[1], samples[2]],
    };
    Ok(Image {
        size,
        pixels: bytes.chunks_exact(samples).map(argb).map(u32::from_be_bytes).collect(),
    })
}
