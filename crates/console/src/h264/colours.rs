//! Turning pixels into YUV 4:2:0. Colours are BT.601 with limited range, which is also what decoders assume
//! when they do not look.

use std::io;

use virtgpud_ipc::encoder::Nv12;
use virtgpud_screen::{Rect, Size};
use yuv::{
    BufferStoreMut, YuvBiPlanarImageMut, YuvConversionMode, YuvError, YuvPlanarImageMut, YuvRange,
    YuvStandardMatrix,
};

/// So many rows are converted at once, while they are in the cache.
const BAND_ROWS: u32 = 16;
const RANGE: YuvRange = YuvRange::Limited;
const MATRIX: YuvStandardMatrix = YuvStandardMatrix::Bt601;
const MODE: YuvConversionMode = YuvConversionMode::Balanced;

/// Fills the three `planes` with the picture that `read` gives.
pub fn to_planes(
    read: impl Fn(Rect, &mut [u32]),
    planes: &mut YuvPlanarImageMut<u8>,
) -> io::Result<()> {
    let YuvPlanarImageMut { y_stride, u_stride, v_stride, width, height, .. } = *planes;
    by_bands(Size::new(width, height), read, |band, bgra| {
        let mut part = YuvPlanarImageMut {
            y_plane: rows(planes.y_plane.borrow_mut(), y_stride, band.y, band.height),
            u_plane: rows(planes.u_plane.borrow_mut(), u_stride, band.y / 2, band.height / 2),
            v_plane: rows(planes.v_plane.borrow_mut(), v_stride, band.y / 2, band.height / 2),
            y_stride,
            u_stride,
            v_stride,
            width,
            height: band.height,
        };
        yuv::bgra_to_yuv420(&mut part, bgra, width * 4, RANGE, MATRIX, MODE)
    })
}

/// Fills `file`, which has this `layout`, with the picture that `read` gives.
pub fn to_nv12(read: impl Fn(Rect, &mut [u32]), layout: Nv12, file: &mut [u8]) -> io::Result<()> {
    let (luma, chroma) = file.split_at_mut(layout.luma_bytes());
    let stride = layout.stride() as u32;
    by_bands(layout.0, read, |band, bgra| {
        let mut part = YuvBiPlanarImageMut {
            y_plane: rows(luma, stride, band.y, band.height),
            uv_plane: rows(chroma, stride, band.y / 2, band.height / 2),
            y_stride: stride,
            uv_stride: stride,
            width: band.width,
            height: band.height,
        };
        yuv::bgra_to_yuv_nv12(&mut part, bgra, band.width * 4, RANGE, MATRIX, MODE)
    })
}

/// Reads a picture of `size` a few whole rows at a time, and gives `convert` the bytes of each such band.
fn by_bands(
    size: Size,
    read: impl Fn(Rect, &mut [u32]),
    mut convert: impl FnMut(Rect, &[u8]) -> Result<(), YuvError>,
) -> io::Result<()> {
    let mut pixels = Vec::new();
    for band in size.rect().pieces(Size::new(size.width, BAND_ROWS)) {
        pixels.resize(band.area(), 0);
        read(band, &mut pixels);
        convert(band, bytemuck::cast_slice(&pixels)).map_err(io::Error::other)?;
    }
    Ok(())
}

fn rows(plane: &mut [u8], stride: u32, top: u32, count: u32) -> BufferStoreMut<'_, u8> {
    BufferStoreMut::Borrowed(&mut plane[(top * stride) as usize..][..(count * stride) as usize])
}
