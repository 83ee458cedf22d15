//! What stands for `video.rs` in a build without H.264, where no update has a video.

use std::io;

use virtgpud_screen::{Frame, Rect};

#[derive(Default)]
pub struct Videos {}

pub enum Video {}

impl Videos {
    pub fn set_stripes(&mut self, _: Vec<Rect>) {}

    pub fn take(&mut self, _: Rect) -> Option<Video> {
        None
    }

    pub fn put_back(&mut self, _: Video) {}
}

impl Video {
    pub fn encode(&mut self, _: &Frame, _: u8) -> io::Result<Vec<u8>> {
        match *self {}
    }
}
