//! Checking that a driver's mirrors give the same pictures as its plain readbacks.

use virtgpud_ipc::renderer::MirrorRead;
use virtgpud_screen::{Frame, Nv12, Pixels, Rect, Size, TILE, YuvCanvas};
use virtgpud_virgl::CheckedTexture;

use super::FORMATS;
use crate::backend::Backend;
use crate::error::{RenderError, Result};

const RESOURCE: u32 = 1;
const TEXTURE: Size = Size::new(150, 100);
/// It has tiles that are cut off, and does not begin at the texture's corner.
const SHOWN: Rect = Rect::new(3, 5, 140, 90);
/// How far a GPU's luma or chroma may be from the CPU's.
const YUV_TOLERANCE: u8 = 2;

/// Tries each format, both ways up. The backend must have no resource, and has none afterwards.
pub fn try_mirrors(backend: &mut dyn Backend) -> Result<()> {
    for (generation, format) in (0..).zip(FORMATS.repeat(2)) {
        let texture = CheckedTexture::new_2d(format, TEXTURE).map_err(RenderError::failed)?;
        let mut description = texture.description();
        if generation >= FORMATS.len() as u64 {
            description.flags = 0;
        }
        backend.create_resource(RESOURCE, &description)?;
        let read = MirrorRead {
            head: 0,
            generation,
            shown: SHOWN,
            examined: SHOWN.size().rect(),
            video: None,
        };
        let outcome = try_texture(backend, texture, read);
        backend.destroy_resource(RESOURCE);
        backend.forget_mirror(read.head);
        outcome?;
    }
    Ok(())
}

fn try_texture(backend: &mut dyn Backend, texture: CheckedTexture, read: MirrorRead) -> Result<()> {
    let format = texture.picture_format().ok_or_else(|| RenderError::failed("it is no picture"))?;
    let first_tile = Size::new(TILE, TILE).rect();
    let mut room = vec![0u32; read.room() as usize / size_of::<u32>()];
    let mut mirrored = Frame::solid(SHOWN.size(), 0);
    // A whole picture, another whose first tile is a video, and then that tile exactly.
    for (seed, video, count) in [(1, None, 6), (2, Some(first_tile), 6), (2, None, 1)] {
        let noise = |at: u32| at.wrapping_add(seed << 16).wrapping_mul(0x9e37_79b1);
        let mut pixels = Vec::from_iter((0..TEXTURE.area() as u32).map(noise));
        backend.write_pixels(RESOURCE, TEXTURE.rect(), &mut pixels)?;
        backend.read_pixels(RESOURCE, SHOWN, &mut pixels[..SHOWN.area()])?;
        let mut plain = Frame::solid(SHOWN.size(), 0);
        plain.update(plain.size().rect(), Pixels { data: &pixels, stride: SHOWN.width, format });

        let bytes = bytemuck::cast_slice_mut(&mut room);
        let sent = backend.read_tiles(MirrorRead { video, ..read }, Some((RESOURCE, SHOWN)), bytes);
        let sent = sent.filter(|sent| sent.len() == count).ok_or_else(wrong)?;
        for tile in sent {
            let source = bytes.get(tile.offset as usize..).ok_or_else(wrong)?;
            let fill =
                |bytes: &mut [u8]| bytes.iter_mut().zip(source).for_each(|(to, from)| *to = *from);
            mirrored.replace_tile(tile.index, tile.is_yuv, fill);
        }
        let is_right = match video {
            Some(video) => mirrored.is_yuv(video) && has_same_first_tile(&mirrored, &plain),
            None => mirrored.changes_since(&plain).is_empty(),
        };
        if !is_right {
            return Err(wrong());
        }
    }
    Ok(())
}

fn wrong() -> RenderError {
    RenderError::failed("the driver's compute shaders give a wrong picture")
}

/// Whether the first tiles of two frames make the same video.
fn has_same_first_tile(a: &Frame, b: &Frame) -> bool {
    let [a, b] = [a, b].map(|frame| {
        let mut bytes = vec![0; Nv12::TILE.bytes()];
        YuvCanvas::new(Nv12::TILE, &mut bytes).paint_from(frame, (0, 0));
        bytes
    });
    a.iter().zip(&b).all(|(a, b)| a.abs_diff(*b) <= YUV_TOLERANCE)
}
