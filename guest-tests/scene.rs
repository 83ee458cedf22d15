//! The scene of `programs/boxes.h`, drawn by the guest through virgl.

use crate::harness::Guest;
use crate::support::{Picture, ensure};

/// If `picture` is exactly one whole frame of the scene, returns that frame's number.
pub fn frame_number(picture: &Picture) -> Result<u32, String> {
    let counter = picture.at(picture.width * 8 / 10, picture.height * 8 / 10);
    ensure(counter >> 16 == 0x80, || format!("the frame counter is {counter:06x}"))?;
    let expected = Picture::draw(picture.width, picture.height, |x, y| {
        match (x * 100 / picture.width, y * 100 / picture.height) {
            (10..40, 10..30) => 0xff0000,
            (30..90, 20..40) => 0x00ff00,
            (10..20, 50..90) => 0x0000ff,
            (70..90, 70..90) => counter,
            _ => 0x203040,
        }
    });
    picture.equals(&expected).map(|()| counter & 0xffff)
}

/// A check that passes on any frame of the scene from `first` on.
pub fn from_frame(first: u32) -> impl Fn(&Picture) -> Result<(), String> {
    move |picture| {
        frame_number(picture)
            .and_then(|frame| ensure(frame >= first, || format!("it is at frame {frame}")))
    }
}

/// Starts the scene on head 0, and waits until it runs.
pub fn start(guest: &mut Guest) {
    guest.spawn("scene", "scene-kms");
    guest.wait_for_screen(from_frame(10));
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_gl_scene_is_upright_in_the_right_colours_and_never_torn() {
    let mut guest = Guest::boot("--renderer software");
    start(&mut guest);
    assert!(guest.run("cat /tmp/scene.log").contains("GL_RENDERER: virgl"));
    let frames: Vec<_> =
        (0..30).map(|_| frame_number(&guest.backend.screenshot()).unwrap()).collect();
    assert!(frames.is_sorted(), "{frames:?}");
    guest.wait_for_screendump(0, from_frame(frames[29] + 1));
}
