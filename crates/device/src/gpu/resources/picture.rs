//! Reading resources as pictures, for heads and cursors.

use virtgpud_memory::Mapping;
use virtgpud_screen::{CURSOR_SIZE, Frame, PixelFormat, Pixels, Rect, Size};
use virtgpud_virgl::CheckedTexture;

use super::{NO_BACKING, Resources, Storage, unknown};
use crate::gpu::error::{Error, Result};
use crate::gpu::layout::{Layout, Scanout};

/// Where a picture's pixels are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PixelLocation {
    /// This process can read them.
    Device,
    /// They must be read back, and then have this format.
    Renderer(PixelFormat),
    /// A GPU reset has taken them.
    Lost,
}

/// The pixels of a cursor's shape.
pub enum CursorPixels {
    Copied(Vec<u32>),
    /// They must be read back.
    InRenderer,
}

pub const NOT_CURSOR_SIZE: Error = Error::Parameter("a cursor must be 64x64");
const NOT_A_PICTURE: Error = Error::Parameter("the resource is not a picture in a display format");

impl Resources {
    /// Makes sure that a head can show a resource, and returns the size of its picture. A blob must
    /// come with a `layout`, and any other resource without.
    pub fn prepare_picture(&mut self, id: u32, layout: Option<Layout>) -> Result<Size> {
        let resource = self.table.get_mut(&id).ok_or_else(|| unknown(id))?;
        let Some(layout) = layout else {
            return match resource.storage.texture() {
                Some(texture) if texture.picture_format().is_some() => Ok(texture.size()),
                _ => Err(NOT_A_PICTURE),
            };
        };
        let (Storage::GuestBlob { size } | Storage::HostBlob { size, .. }) = resource.storage
        else {
            return Err(NOT_A_PICTURE);
        };
        if let Storage::HostBlob { memory: Some(memory), .. } = &resource.storage
            && resource.mapping.is_none()
        {
            let mapping = Mapping::of_file(&memory.file, memory.offset, memory.length)
                .ok_or(Error::OutOfMemory("the blob cannot be mapped"))?;
            resource.mapping = Some(mapping);
        }
        if !layout.fits(size) {
            return Err(Error::Parameter("the picture does not fit its blob"));
        }
        Ok(layout.size)
    }

    /// Where the pixels of a prepared picture are.
    pub fn locate(&self, scanout: Scanout) -> PixelLocation {
        match self.storage(scanout.resource) {
            _ if self.emptied.contains(&scanout.resource) => PixelLocation::Lost,
            Some(Storage::Rendered { texture, .. }) => {
                texture.picture_format().map_or(PixelLocation::Lost, PixelLocation::Renderer)
            }
            // This is a GPU's own memory, which may fault in a process that maps it.
            Some(Storage::HostBlob { memory: None, made_by, .. }) => match scanout.layout {
                Some(layout) if made_by.is_some() => PixelLocation::Renderer(layout.format),
                _ => PixelLocation::Lost,
            },
            Some(Storage::Lost { .. }) => PixelLocation::Lost,
            _ => PixelLocation::Device,
        }
    }

    /// Copies `area` of a prepared picture that this process can read into `frame`, which has the
    /// scanout's size. `area` is in the coordinates of the resource. Returns whether that has changed
    /// the frame.
    pub fn capture(&mut self, scanout: Scanout, area: Rect, frame: &mut Frame) -> bool {
        let Some(resource) = self.table.get_mut(&scanout.resource) else { return false };
        let shown = scanout.rect;
        let in_frame = area.relative_to(shown);
        let in_resource =
            |x, y, piece: &[u32]| Rect::new(x + shown.x, y + shown.y, piece.len() as u32, 1);
        match (&mut resource.storage, scanout.layout, &resource.mapping) {
            // The head shows all of the resource, so the two can share their tiles.
            (Storage::Tiled { tiled, .. }, ..) if tiled.frame.size().rect() == shown => {
                frame.adopt(area, &mut tiled.frame)
            }
            (Storage::Tiled { tiled, .. }, ..) => {
                frame.update_from(in_frame, PixelFormat::Bgra, |x, y, piece| {
                    tiled.frame.read_into(in_resource(x, y, piece), piece)
                })
            }
            (_, Some(layout), Some(blob)) => {
                frame.update_from(in_frame, layout.format, |x, y, piece| {
                    layout.read(blob, in_resource(x, y, piece), piece)
                })
            }
            (Storage::Plain { texture, pixels }, ..) => {
                let Some(format) = texture.picture_format() else { return false };
                let stride = texture.size().width;
                let data = &pixels[area.y as usize * stride as usize + area.x as usize..];
                frame.update(in_frame, Pixels { data, stride, format })
            }
            _ => false,
        }
    }

    /// The pixels of a resource that is to be a cursor's shape, and their format.
    pub fn read_cursor(&mut self, id: u32) -> Result<(CursorPixels, PixelFormat)> {
        let is_blob = self.size(id)?.is_none();
        if self.prepare_picture(id, is_blob.then_some(Layout::CURSOR))? != CURSOR_SIZE {
            return Err(NOT_CURSOR_SIZE);
        }
        let resource = self.get(id)?;
        let pixels = match (&resource.storage, &resource.mapping) {
            (Storage::Plain { pixels, .. }, _) => CursorPixels::Copied(pixels.clone()),
            (Storage::Rendered { made_as_2d: false, .. }, _) | (Storage::Rendered { .. }, None) => {
                CursorPixels::InRenderer
            }
            // Where the renderer has thrown the alpha away, the guest's own copy still has it.
            (_, Some(memory)) => {
                let mut pixels = vec![0; CURSOR_SIZE.area()];
                Layout::CURSOR.read(memory, CURSOR_SIZE.rect(), &mut pixels);
                CursorPixels::Copied(pixels)
            }
            (_, None) => return Err(NO_BACKING),
        };
        let format = resource.storage.texture().and_then(CheckedTexture::picture_format);
        Ok((pixels, format.unwrap_or(Layout::CURSOR.format)))
    }
}
