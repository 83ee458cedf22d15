//! Guests of our own: their cached images.

mod build;
mod image;
mod progress;

pub use image::{ImageCache, Recipe};
