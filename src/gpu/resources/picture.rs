//! Reading resources as pictures, for heads and cursors.

use std::sync::Arc;

use log::warn;

use super::{NO_BACKING, Resources, Storage, Tiled, unknown};
use crate::display::{CURSOR_SIZE, DmaBuf, Frame, PixelFormat, Pixels, Rect, Size};
use crate::gpu::reply::{Error, Result};
use crate::virtio::Mapping;

const NOT_A_PICTURE: Error = Error::Parameter("the resource is not a picture in a display format");

/// How a picture lies in a blob. The stride and the offset are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub size: Size,
    pub format: PixelFormat,
    pub stride: u32,
    pub offset: u32,
}

impl Layout {
    const CURSOR: Self = Self {
        size: CURSOR_SIZE,
        format: PixelFormat::Bgra,
        stride: CURSOR_SIZE.width * 4,
        offset: 0,
    };

    fn position(&self, x: u32, y: u32) -> u64 {
        u64::from(self.offset) + u64::from(y) * u64::from(self.stride) + u64::from(x) * 4
    }

    fn fits(&self, bytes: u64) -> bool {
        let Size { width, height } = self.size;
        // With the stride checked first, the position cannot overflow.
        height > 0 && width <= self.stride / 4 && self.position(width, height - 1) <= bytes
    }

    fn read(&self, memory: &Mapping, area: Rect, out: &mut [u32]) {
        for (y, row) in (area.y..).zip(out.chunks_mut(area.width as usize)) {
            memory.read(self.position(area.x, y), bytemuck::cast_slice_mut(row));
        }
    }
}

impl Resources {
    /// Makes sure that a head can show a resource, and returns the size of its picture.
    pub fn prepare_picture(&mut self, id: u32, layout: Option<Layout>) -> Result<Size> {
        let resource = self.table.get_mut(&id).ok_or_else(|| unknown(id))?;
        let (bytes, layout) = match (&resource.storage, layout) {
            (
                Storage::Plain { texture, .. }
                | Storage::Tiled { texture, .. }
                | Storage::Rendered { texture, .. },
                None,
            ) => {
                return texture.picture_format().map(|_| texture.size).ok_or(NOT_A_PICTURE);
            }
            (Storage::GuestBlob { size }, Some(layout)) => (*size, layout),
            (Storage::HostBlob { size, memory: Some(memory) }, Some(layout)) => {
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

    /// Copies `area` of a prepared picture into `frame`, which shows the part `shown` of it.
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
        let in_resource = |band: Rect| Rect { x: band.x + shown.x, y: band.y + shown.y, ..band };
        match (&mut resource.storage, layout, &resource.mapping) {
            (Storage::Tiled { tiled: Tiled { frame: source, .. }, .. }, ..)
                if source.size().rect() == shown =>
            {
                frame.adopt(area, source)
            }
            (Storage::Tiled { tiled: Tiled { frame: source, .. }, .. }, ..) => {
                let read = |band, pixels: &mut [u32]| source.read_into(in_resource(band), pixels);
                frame.update_by_bands(place, PixelFormat::Bgra, &mut self.scratch, read)
            }
            (_, Some(layout), Some(memory)) => {
                let read =
                    |band, pixels: &mut [u32]| layout.read(memory, in_resource(band), pixels);
                frame.update_by_bands(place, layout.format, &mut self.scratch, read)
            }
            _ => self.read(id, area).is_ok_and(|pixels| frame.update(place, pixels)),
        }
    }

    pub fn export(&mut self, id: u32) -> Option<Arc<DmaBuf>> {
        let is_texture = matches!(self.table.get(&id)?.storage, Storage::Rendered { .. });
        self.renderer.as_mut().filter(|_| is_texture)?.export(id)
    }

    /// The pixels of `area`, which lies within a plain or rendered picture. A readback that fails gives black.
    fn read(&mut self, id: u32, area: Rect) -> Result<Pixels<'_>> {
        let storage = &self.table.get(&id).ok_or_else(|| unknown(id))?.storage;
        let format =
            storage.texture().and_then(|texture| texture.picture_format()).ok_or(NOT_A_PICTURE)?;
        if let Storage::Plain { texture, pixels } = storage {
            let stride = texture.size.width;
            let start = area.y as usize * stride as usize + area.x as usize;
            return Ok(Pixels { data: &pixels[start..], stride, format });
        }
        self.scratch.resize(self.scratch.len().max(area.area()), 0);
        let data = &mut self.scratch[..area.area()];
        if let Some(Err(error)) =
            self.renderer.as_mut().map(|renderer| renderer.read_pixels(id, area, data))
        {
            warn!("cannot read resource {id} back from the renderer: {error}");
            data.fill(0);
        }
        Ok(Pixels { data, stride: area.width, format })
    }

    /// A cursor's `0xAARRGGBB` pixels. Linux declares its cursors opaque but fills in their alpha,
    /// so the fourth byte counts in every format.
    pub fn read_cursor(&mut self, id: u32) -> Result<Vec<u32>> {
        let is_blob = self.size(id)?.is_none();
        if self.prepare_picture(id, is_blob.then_some(Layout::CURSOR))? != CURSOR_SIZE {
            return Err(Error::Parameter("a cursor must be 64x64"));
        }
        let resource = self.get(id)?;
        let format = resource.storage.texture().and_then(|texture| texture.picture_format());
        let mut pixels = vec![0; CURSOR_SIZE.area()];
        match (&resource.storage, &resource.mapping) {
            // Where the renderer has thrown that byte away, the guest's own copy still has it.
            (
                Storage::Rendered { made_as_2d: true, .. }
                | Storage::GuestBlob { .. }
                | Storage::HostBlob { .. },
                Some(memory),
            ) => {
                Layout::CURSOR.read(memory, CURSOR_SIZE.rect(), &mut pixels);
            }
            _ if is_blob => return Err(NO_BACKING),
            _ => pixels.copy_from_slice(self.read(id, CURSOR_SIZE.rect())?.data),
        }
        let format = format.unwrap_or(Layout::CURSOR.format);
        Ok(pixels.into_iter().map(|pixel| format.to_argb(pixel)).collect())
    }
}
