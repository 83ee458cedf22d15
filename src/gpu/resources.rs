//! Resources: their pixels, their guest backing, and the memory that they may hold.
//!
//! A 2D resource is a plain buffer until a 3D context may use it. Then it moves into the renderer
//! for good, so its pixels are only ever in one place.

use std::collections::HashMap;
use std::sync::Arc;

use log::warn;

use super::reply::{Error, Result};
use super::texture::pixel_format;
use crate::display::{CURSOR_SIZE, PixelFormat, Pixels, Rect, Size};
use crate::limits::{MAX_RESOURCE_SIDE, MAX_RESOURCES, MAX_TOTAL_BACKING_ENTRIES};
use crate::render::{Direction, Renderer, Texture, Transfer};
use crate::virtio::{Extent, Mapping, Memory};

pub struct Resources {
    table: HashMap<u32, Resource>,
    renderer: Option<Box<dyn Renderer>>,
    memory: Memory,
    max_bytes: u64,
    bytes: u64,
    backing_entries: usize,
    /// Where readbacks land.
    scratch: Vec<u32>,
}

struct Resource {
    texture: Texture,
    /// `None` once the renderer has them.
    pixels: Option<Vec<u32>>,
    made_as_2d: bool,
    /// Empty without a backing.
    extents: Vec<Extent>,
    /// Also `None` while the memory table lacks part of the backing.
    mapping: Option<Mapping>,
}

const NO_BACKING: Error = Error::Unspecified("the resource has no backing in guest memory");
const NOT_A_PICTURE: Error = Error::Parameter("the resource is not a picture in a display format");

fn unknown(id: u32) -> Error {
    Error::Resource(id, "does not exist")
}

impl Resources {
    pub fn new(renderer: Option<Box<dyn Renderer>>, max_bytes: u64) -> Self {
        let (table, memory) = (HashMap::new(), Memory::default());
        Self {
            table,
            renderer,
            memory,
            max_bytes,
            bytes: 0,
            backing_entries: 0,
            scratch: Vec::new(),
        }
    }

    pub fn renderer(&mut self) -> Result<&mut dyn Renderer> {
        match &mut self.renderer {
            Some(renderer) => Ok(renderer.as_mut()),
            None => Err(Error::Parameter("3D is off")),
        }
    }

    pub fn count(&self) -> usize {
        self.table.len()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    fn get(&self, id: u32) -> Result<&Resource> {
        self.table.get(&id).ok_or_else(|| unknown(id))
    }

    pub fn size(&self, id: u32) -> Result<Size> {
        Ok(self.get(id)?.texture.size)
    }

    pub fn picture_format(&self, id: u32) -> Result<PixelFormat> {
        self.get(id)?.texture.picture_format().ok_or(NOT_A_PICTURE)
    }

    pub fn is_in_renderer(&self, id: u32) -> bool {
        self.table.get(&id).is_some_and(|resource| resource.pixels.is_none())
    }

    pub fn create_2d(&mut self, id: u32, format: u32, size: Size) -> Result<()> {
        let texture = Texture::flat(format, size);
        self.check_new(id, &texture)?;
        pixel_format(format).ok_or(Error::Parameter("the format is unknown"))?;
        if size.width.max(size.height) > MAX_RESOURCE_SIDE {
            return Err(Error::Parameter("the resource is too wide or too tall"));
        }
        let pixels = bytemuck::try_zeroed_vec(size.area())
            .map_err(|()| Error::OutOfMemory("the host is out of memory"))?;
        self.insert(id, texture, Some(pixels));
        Ok(())
    }

    pub fn create_3d(&mut self, id: u32, texture: Texture) -> Result<()> {
        self.check_new(id, &texture)?;
        self.renderer()?.create_resource(id, &texture)?;
        self.insert(id, texture, None);
        Ok(())
    }

    fn check_new(&self, id: u32, texture: &Texture) -> Result<()> {
        if id == 0 || self.table.contains_key(&id) {
            return Err(Error::Resource(id, "is reserved or in use"));
        }
        texture.check()?;
        if self.table.len() >= MAX_RESOURCES {
            Err(Error::OutOfMemory("there are too many resources"))
        } else if texture.cost() > self.max_bytes - self.bytes {
            Err(Error::OutOfMemory("resources would exceed --max-memory"))
        } else {
            Ok(())
        }
    }

    fn insert(&mut self, id: u32, texture: Texture, pixels: Option<Vec<u32>>) {
        self.bytes += texture.cost();
        let made_as_2d = pixels.is_some();
        self.table.insert(
            id,
            Resource { texture, pixels, made_as_2d, extents: Vec::new(), mapping: None },
        );
    }

    pub fn destroy(&mut self, id: u32) -> Result<()> {
        let resource = self.table.remove(&id).ok_or_else(|| unknown(id))?;
        self.bytes -= resource.texture.cost();
        self.backing_entries -= resource.extents.len();
        if resource.pixels.is_none() {
            self.renderer()?.destroy_resource(id);
        }
        Ok(())
    }

    pub fn clear(&mut self) {
        for id in self.table.keys().copied().collect::<Vec<_>>() {
            let _ = self.destroy(id);
        }
        self.table.shrink_to_fit();
        self.scratch = Vec::new();
    }

    /// Moves a 2D resource into the renderer, unless it is there already.
    pub fn move_to_renderer(&mut self, id: u32) -> Result<()> {
        let resource = self.table.get_mut(&id).ok_or_else(|| unknown(id))?;
        let (Some(pixels), Some(renderer)) = (&mut resource.pixels, &mut self.renderer) else {
            return Ok(());
        };
        renderer.create_resource(id, &resource.texture)?;
        renderer
            .write_pixels(id, resource.texture.size, pixels)
            .inspect_err(|_| renderer.destroy_resource(id))?;
        renderer.set_backing(id, resource.mapping.clone());
        resource.pixels = None;
        Ok(())
    }
}

/// Backing.
impl Resources {
    pub fn attach_backing(&mut self, id: u32, extents: Vec<Extent>) -> Result<()> {
        let resource = self.table.get_mut(&id).ok_or_else(|| unknown(id))?;
        if !resource.extents.is_empty() {
            return Err(Error::Unspecified("the resource has a backing already"));
        }
        if self.backing_entries + extents.len() > MAX_TOTAL_BACKING_ENTRIES {
            return Err(Error::OutOfMemory("there are too many backing entries"));
        }
        let mapping = Mapping::new(&self.memory, &extents)
            .ok_or(Error::Unspecified("the backing is outside guest memory"))?;
        if mapping.length() == 0 {
            return Err(Error::Parameter("the backing is empty"));
        }
        self.backing_entries += extents.len();
        resource.extents = extents;
        resource.set_mapping(id, Some(mapping), &mut self.renderer);
        Ok(())
    }

    pub fn detach_backing(&mut self, id: u32) -> Result<()> {
        let resource = self.table.get_mut(&id).ok_or_else(|| unknown(id))?;
        if resource.extents.is_empty() {
            return Err(NO_BACKING);
        }
        self.backing_entries -= std::mem::take(&mut resource.extents).len();
        resource.set_mapping(id, None, &mut self.renderer);
        Ok(())
    }

    /// Follows the VMM to a new memory table. QEMU changes it one region at a time, so a backing
    /// that does not resolve now may do so again later.
    pub fn set_memory(&mut self, memory: Memory) {
        if Arc::ptr_eq(&memory, &self.memory) {
            return;
        }
        for (&id, resource) in &mut self.table {
            let is_current =
                resource.mapping.as_ref().is_some_and(|mapping| mapping.is_current(&memory));
            if !is_current && !resource.extents.is_empty() {
                resource.set_mapping(
                    id,
                    Mapping::new(&memory, &resource.extents),
                    &mut self.renderer,
                );
            }
        }
        self.memory = memory;
    }
}

impl Resource {
    fn set_mapping(
        &mut self,
        id: u32,
        mapping: Option<Mapping>,
        renderer: &mut Option<Box<dyn Renderer>>,
    ) {
        if let (None, Some(renderer)) = (&self.pixels, renderer) {
            renderer.set_backing(id, mapping.clone());
        }
        self.mapping = mapping;
    }
}

/// Pixels in and out.
impl Resources {
    /// Returns the number of bytes that the transfer would move.
    pub fn check_transfer(&self, id: u32, transfer: &Transfer) -> Result<u64> {
        let resource = self.get(id)?;
        let backing = resource.mapping.as_ref().ok_or(NO_BACKING)?;
        resource.texture.check_transfer(transfer, backing.length())?;
        Ok(resource.texture.box_bytes(transfer.rect.size(), transfer.depth))
    }

    /// Carries out a transfer that has been checked. One with a context, or from the host, needs
    /// the resource to be in the renderer.
    pub fn transfer(
        &mut self,
        context: u32,
        id: u32,
        direction: Direction,
        transfer: Transfer,
    ) -> Result<()> {
        let resource = self.table.get_mut(&id).ok_or_else(|| unknown(id))?;
        let Some(pixels) = &mut resource.pixels else {
            return Ok(self.renderer()?.transfer(context, id, direction, transfer)?);
        };
        let backing = resource.mapping.as_ref().ok_or(NO_BACKING)?;
        let (rect, width) = (transfer.rect, resource.texture.size.width);
        if rect.width == width {
            let start = rect.y as usize * width as usize;
            backing.read(
                transfer.offset,
                bytemuck::cast_slice_mut(&mut pixels[start..][..rect.area()]),
            );
        } else if !rect.is_empty() {
            // The offset already points at the rectangle's first pixel.
            for (index, row) in (0..).zip(rect.rows(width)) {
                backing.read(
                    transfer.offset + index * u64::from(width) * 4,
                    bytemuck::cast_slice_mut(&mut pixels[row]),
                );
            }
        }
        Ok(())
    }

    /// The pixels of `area`, which lies within a picture. A readback that fails gives black.
    pub fn read(&mut self, id: u32, area: Rect) -> Result<Pixels<'_>> {
        let format = self.picture_format(id)?;
        let resource = self.table.get(&id).ok_or_else(|| unknown(id))?;
        if let Some(pixels) = &resource.pixels {
            let stride = resource.texture.size.width;
            let start = area.y as usize * stride as usize + area.x as usize;
            return Ok(Pixels { data: &pixels[start..], stride, format });
        }
        if self.scratch.len() < area.area() {
            self.scratch.resize(area.area(), 0);
        }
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
        let (resource, format) = (self.get(id)?, self.picture_format(id)?);
        if resource.texture.size != CURSOR_SIZE {
            return Err(Error::Parameter("a cursor must be 64x64"));
        }
        let mut pixels = vec![0; CURSOR_SIZE.area()];
        match &resource.mapping {
            // The renderer has thrown that byte away; the guest's own copy still has it.
            Some(backing) if resource.made_as_2d && resource.pixels.is_none() => {
                backing.read(0, bytemuck::cast_slice_mut(&mut pixels));
            }
            _ => pixels.copy_from_slice(self.read(id, CURSOR_SIZE.rect())?.data),
        }
        Ok(pixels.into_iter().map(|pixel| format.to_argb(pixel)).collect())
    }
}
