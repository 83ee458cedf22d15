//! The two libraries that most viewers are made of: libvncclient and gtk-vnc.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use super::decoders::{card, check_exact};
use super::serve;
use crate::input::{Device, EV_ABS, INPUT};
use crate::support::{
    Backend, Picture, Process, SOURCE, Xvfb, artifact, eventually, stdout, wait_until,
};
use crate::vmm::command::update_cursor;
use crate::vmm::words_of;

static LIBVNCCLIENT: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("libvncclient");
    let mut compiler = Command::new("cc");
    compiler.arg(format!("{SOURCE}/tests/support/libvncclient.c"));
    stdout(
        compiler.args(["-Wall", "-Werror", "-lvncclient", "-o"]).arg(&program).output().unwrap(),
    );
    program
});

fn port(backend: &Backend) -> u16 {
    backend.vnc_address(0).rsplit(':').next().unwrap().parse().unwrap()
}

/// It keeps its picture in the file `name`, and lists its cursors in `cursors`.
fn start_libvncclient(backend: &Backend, encoding: &str, depth: &str, name: &str) -> Process {
    let mut viewer = Command::new(&*LIBVNCCLIENT);
    viewer.args([&port(backend).to_string(), encoding, depth]).arg(backend.path(name));
    viewer.stdout(File::create(backend.path("cursors")).unwrap());
    Process::start(viewer.stderr(File::create(artifact(".log")).unwrap()))
}

#[test]
fn libvncclient_decodes_each_encoding_at_both_depths() {
    let (backend, mut vm) = serve(&card(), "");
    for encoding in ["raw", "zlib", "zrle", "tight"] {
        for depth in ["24", "32"] {
            let name = format!("{encoding}-{depth}");
            let mut viewer = start_libvncclient(&backend, encoding, depth, &name);
            check_exact(&mut vm, card(), |expected| {
                eventually(|| {
                    assert!(viewer.is_running(), "it has given up on {name}");
                    let bytes = fs::read(backend.path(&name)).map_err(|error| error.to_string())?;
                    let pixels = words_of(&bytes).iter().map(|pixel| pixel & 0xffffff).collect();
                    let seen =
                        Picture { pixels, ..Picture::solid(expected.width, expected.height, 0) };
                    seen.equals(expected).map_err(|complaint| format!("{name}: {complaint}"))
                });
            });
        }
    }
}

#[test]
fn libvncclient_hides_the_cursor_when_the_guest_does() {
    let (backend, mut vm) = serve(&Picture::pattern(100, 80, 0), "");
    vm.create(2, &Picture::cursor());
    vm.cursor(update_cursor(0, 9, 9, 2, 5, 7));
    let _viewer = start_libvncclient(&backend, "raw", "24", "picture");
    let is_visible = || {
        let cursors = fs::read_to_string(backend.path("cursors")).unwrap();
        cursors.lines().last().map(|pixels| pixels != "0")
    };
    wait_until("it shows the cursor", || is_visible() == Some(true));
    vm.cursor(update_cursor(0, 0, 0, 0, 0, 0));
    wait_until("it hides the cursor", || is_visible() == Some(false));
}

#[test]
fn gvncviewer_shows_types_and_clicks() {
    let card = Picture::test_card(512, 512);
    let (backend, mut vm) = serve(&card, INPUT);
    let [mut keyboard, mut tablet, _] = Device::all(&backend);
    let screen = Xvfb::start(600, 600);
    let _viewer = screen.gvncviewer(&backend, None);
    // Its menu bar is as high as the host's fonts make it.
    let mut top = 0;
    check_exact(&mut vm, card, |expected| {
        top = eventually(|| {
            let seen = screen.picture().checked(".png", |_| Ok(()))?;
            let shows_it = |&top: &u32| seen.crop([0, top, 512, 512]) == *expected;
            (0..88).find(shows_it).ok_or("it does not show the picture".into())
        });
    });
    screen.xdotool(&format!("mousemove 100 {} click 1 key a Up", top + 50));
    assert_eq!(tablet.until((1, 0x110, 1)).last(), Some(&(EV_ABS, 1, 50 * 64 + 32)));
    keyboard.expect_keys("+30 -30 +103 -103");
}
