//! The guest's memory, as the device and the renderer map it.

mod limits;
mod mapping;
mod region;
mod table;

pub use mapping::{Extent, Mapping, Region, Unmappable};
use region::map_region;
pub use region::release_blocks;
pub use table::{check_memory_file, with_region, without_regions};

/// One version of the guest's memory table. Holding it keeps its regions mapped.
pub type Memory = std::sync::Arc<vm_memory::GuestMemoryMmap>;
