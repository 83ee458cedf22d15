//! Making images and serving them from a registry on loopback, for tests. A failure here is a panic.

mod image;
mod layer;
mod registry;

pub use crate::decompress::Compression;
pub use image::{Blobs, TestImage, compress};
pub use layer::{MTIME, TarBuilder};
pub use registry::{Access, Fault, IDENTITY_TOKEN, PASSWORD, TestRegistry, USER};
pub use tar::EntryType;
