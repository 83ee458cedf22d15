//! Reading resources as pictures, for heads and cursors.

use virtgpud_memory::Mapping;
use virtgpud_screen::{CURSOR_SIZE, Frame, PixelFormat, Pixels, Rect, Size};

use super::{NO_BACKING, Resources, Storage, Tiled, unknown};
use crate::gpu::error::{Error, Result};
use crate::gpu::layout::Layout;
use crate::gpu::texture::TextureLayout;

/// Where a picture's pixels are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Whereabouts {
    Here,
    /// They must be read back, and then have this format.
    Renderer(PixelFormat),
    /// A GPU reset has taken them.
    Lost,
}

const NOT_A_PICTURE: Error = Error::Parameter("the resource is not a picture in a display format");

impl Resources {
    /// Makes sure that a head can show a resource, and returns the size of its picture.
    pub fn prepare_picture(&mut self, id: u32, layout: Option<Layout>) -> Result<Size> {
        let resource = self.table.get_mut(&id).ok_or_else(|| unknown(id))?;
        let (bytes, layout) = match (&resource.storage, layout) {
            (
                Storage::Plain { texture, .. }
                | Storage::Tiled { texture, .. }
                | Storage::Rendered { texture, .. }
                | Storage::Lost { texture },
                None,
            ) => {
                return texture.picture_format().map(|_| texture.size).ok_or(NOT_A_PICTURE);
            }
            (
                Storage::GuestBlob { size } | Storage::HostBlob { size, memory: None, .. },
                Some(layout),
            ) => (*size, layout),
            (Storage::HostBlob { size, memory: Some(memory), .. }, Some(layout)) => {
                if resource.mapping.is_none() {
                    let mapping = Mapping::of_file(&memory.file, memory.offset, memory.length);
                    resource.mapping =
                        Some(mapping.ok_or(Error::OutOfMemory("the blob cannot be mapped"))?);
                }
                (*size, layout)
            }
            _ => return Err(NOT_A_PICTURE),
        };
        if !layout.fits(bytes) {
            return Err(Error::Parameter("the picture does not fit its blob"));
        }
        Ok(layout.size)
    }

    pub fn whereabouts(&self, id: u32, layout: Option<Layout>) -> Whereabouts {
        match self.table.get(&id).map(|resource| &resource.storage) {
            Some(Storage::Rendered { texture, .. }) => {
                texture.picture_format().map_or(Whereabouts::Lost, Whereabouts::Renderer)
            }
            // A GPU's own memory, which may fault in a process that maps it.
            Some(Storage::HostBlob { memory: None, made_by, .. }) => {
                made_by.and(layout).map_or(Whereabouts::Lost, |it| Whereabouts::Renderer(it.format))
            }
            Some(Storage::Lost { .. }) => Whereabouts::Lost,
            _ => Whereabouts::Here,
        }
    }

    /// Copies `area` of a prepared picture that is here into `frame`, which shows the part `shown` of it.
    /// Returns whether that changed the frame.
    pub fn capture(
        &mut self,
        id: u32,
        layout: Option<Layout>,
        area: Rect,
        shown: Rect,
        frame: &mut Frame,
    ) -> bool {
        let Some(resource) = self.table.get_mut(&id) else { return false };
        let place = area.relative_to(shown);
        let in_resource =
            |x, y, piece: &[u32]| Rect::new(x + shown.x, y + shown.y, piece.len() as u32, 1);
        match (&mut resource.storage, layout, &resource.mapping) {
            (Storage::Tiled { tiled: Tiled { frame: source, .. }, .. }, ..)
                if source.size().rect() == shown =>
            {
                frame.adopt(area, source)
            }
            (Storage::Tiled { tiled: Tiled { frame: source, .. }, .. }, ..) => {
                frame.update_from(place, PixelFormat::Bgra, |x, y, piece| {
                    source.read_into(in_resource(x, y, piece), piece)
                })
            }
            (_, Some(layout), Some(memory)) => {
                frame.update_from(place, layout.format, |x, y, piece| {
                    layout.read(memory, in_resource(x, y, piece), piece)
                })
            }
            (Storage::Plain { texture, pixels }, ..) => {
                let stride = texture.size.width;
                let data = &pixels[area.y as usize * stride as usize + area.x as usize..];
                texture
                    .picture_format()
                    .is_some_and(|format| frame.update(place, Pixels { data, stride, format }))
            }
            _ => false,
        }
    }

    /// A cursor's pixels and their format. There are no pixels if they must be read back.
    pub fn read_cursor(&mut self, id: u32) -> Result<(Option<Vec<u32>>, PixelFormat)> {
        let is_blob = self.size(id)?.is_none();
        if self.prepare_picture(id, is_blob.then_some(Layout::CURSOR))? != CURSOR_SIZE {
            return Err(Error::Parameter("a cursor must be 64x64"));
        }
        let resource = self.get(id)?;
        let format = resource.storage.texture().and_then(|texture| texture.picture_format());
        let mut pixels = vec![0; CURSOR_SIZE.area()];
        let pixels = match (&resource.storage, &resource.mapping) {
            (Storage::Plain { pixels, .. }, _) => Some(pixels.clone()),
            (Storage::Rendered { made_as_2d: false, .. }, _) | (Storage::Rendered { .. }, None) => {
                None
            }
            // Where the renderer has thrown the alpha away, the guest's own copy still has it.
            (_, Some(memory)) => {
                Layout::CURSOR.read(memory, CURSOR_SIZE.rect(), &mut pixels);
                Some(pixels)
            }
            (_, None) => return Err(NO_BACKING),
        };
        Ok((pixels, format.unwrap_or(Layout::CURSOR.format)))
    }
}
