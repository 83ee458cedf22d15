//! What the fuzz targets and the unit tests need to run a device inside their own process.

pub mod driver;
pub mod gpu;
pub mod peers;
