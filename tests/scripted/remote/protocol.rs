//! RFB, message by message.

use std::io::Read;

use super::{SERVE, serve};
use crate::rfb::*;
use crate::support::{Backend, Picture, stderr, stdout, wait_until};
use crate::vmm::command::*;
use crate::vmm::{Flavour, Vm, bytes_of, words_of};

#[test]
fn versions_3_3_and_3_7_work_too() {
    let picture = Picture::pattern(100, 80, 1);
    let (backend, _vm) = serve(&picture, "--name Büro");
    for version in ["003.003", "003.007", "003.889"] {
        let mut viewer = Viewer::greet(&backend.vnc_address(0), version);
        if version == "003.007" {
            assert_eq!(viewer.read(2), [1, 1]);
            viewer.send(&[&[1]]);
        } else {
            assert_eq!(viewer.number(4), 1);
        }
        assert_eq!(viewer.initialise(), "Büro");
        viewer.wait_for(&picture);
    }
}

#[test]
fn any_true_colour_format_is_served() {
    let picture = Picture::pattern(256, 256, 3);
    let (backend, _vm) = serve(&picture, "");
    let mut viewer = Viewer::connect(&backend, &[]);
    for (bits, big_endian, maxima, shifts) in [
        (32, true, [255; 3], [16, 8, 0]),
        (32, false, [255; 3], [8, 16, 24]),
        (32, true, [1023; 3], [20, 10, 0]),
        (16, false, [31, 63, 31], [11, 5, 0]),
        (16, true, [31; 3], [0, 5, 10]),
        (8, false, [7, 7, 3], [0, 3, 6]),
    ] {
        let channel = |pixel: u32, i: usize| {
            ((f64::from(pixel >> (16 - 8 * i) & 255) / 255.0 * f64::from(maxima[i])).round() as u32)
                << shifts[i]
        };
        viewer.set_format(bits, big_endian, maxima, shifts);
        viewer.wait_for(&Picture::draw(256, 256, |x, y| {
            (0..3).map(|i| channel(picture.at(x, y), i)).sum()
        }));
    }
}

#[test]
fn an_unchanged_picture_costs_no_bytes() {
    let mut picture = Picture::pattern(640, 480, 1);
    let (backend, mut vm) = serve(&picture, "");
    let mut viewer = Viewer::connect(&backend, &[]);
    viewer.wait_for(&picture);
    viewer.request(true);
    for _ in 0..20 {
        vm.update(1, 0, 0, &picture);
        backend.screenshot();
    }
    picture.paste(99, 77, &Picture::solid(1, 1, 0xffffff));
    vm.update(1, 0, 0, &picture);
    viewer.wait_for(&picture);
    let first = 24 + "virtgpud".len() as u64 + 4 + 5 * 12 + 640 * 480 * 4;
    assert_eq!((viewer.updates, backend.figure("/viewers/0/bytes")), (2, first + 4 + 12 + 4));
}

#[test]
fn continuous_updates_come_unasked_and_wait_for_fences() {
    let (backend, mut vm) = serve(&Picture::pattern(640, 480, 0), "");
    let mut viewer = Viewer::connect(&backend, &[FENCE, CONTINUOUS]);
    viewer.synchronise();
    assert_eq!(viewer.messages.iter().map(|message| message.0).collect::<Vec<_>>(), [248, 150]);
    viewer.enable_continuous_updates();
    wait_until("the first update is sent", || {
        viewer.receive();
        viewer.updates == 1
    });
    // Its fence is not answered yet, so these frames are skipped, however small they are.
    for colour in 1..=20 {
        vm.update(1, 0, 0, &Picture::solid(8, 8, colour));
        backend.screenshot();
    }
    while viewer.picture.at(0, 0) != 20 {
        viewer.receive();
    }
    assert_eq!(viewer.updates, 2);
    viewer.send(&[&[150, 0], &[0; 8]]);
    viewer.messages.clear();
    viewer.synchronise();
    assert!(viewer.messages.iter().any(|message| message.0 == 150));
}

#[test]
fn each_viewer_gets_the_cursor_in_the_form_that_it_takes() {
    let (picture, cursor) = (Picture::pattern(200, 100, 1), Picture::cursor());
    let (backend, mut vm) = serve(&picture, "");
    vm.create(2, &cursor);
    vm.cursor(update_cursor(0, 30, 20, 2, 5, 7));
    let [mut alpha, mut masked, mut plain] =
        [&[ALPHA_CURSOR, CURSOR][..], &[CURSOR], &[]].map(|list| Viewer::connect(&backend, list));

    let (header, data) = alpha.notice(ALPHA_CURSOR);
    assert_eq!(
        (header, &data[4..8], &data[4 + 8 * 256..][..4]),
        ([5, 7, 64, 64], &[255, 0, 0, 255][..], &[0, 0, 128, 128][..])
    );
    let (header, data) = masked.notice(CURSOR);
    assert_eq!((header, words_of(&data)[8 * 64]), ([5, 7, 64, 64], 0x0000ff));
    assert_eq!(data[64 * 256..][..8], [255, 255, 255, 255, 255, 0, 0, 0]);
    alpha.wait_for(&picture);
    plain.wait_for(&picture.with_cursor(&cursor, 30, 20));

    vm.cursor(move_cursor(0, 150, 60));
    plain.wait_for(&picture.with_cursor(&cursor, 150, 60));
    vm.cursor(update_cursor(0, 0, 0, 0, 0, 0));
    plain.wait_for(&picture);
    assert_eq!(alpha.notice(ALPHA_CURSOR), ([0, 0, 1, 1], vec![0; 8]));
}

#[test]
fn a_viewer_that_always_asks_for_everything_gets_pixels() {
    let picture = Picture::pattern(100, 80, 1);
    let (backend, _vm) = serve(&picture, "");
    let mut viewer = Viewer::connect(&backend, &[0, EXTENDED_SIZE]);
    for _ in 0..3 {
        viewer.request(false);
        viewer.receive();
    }
    viewer.picture.equals(&picture).unwrap();
    assert_eq!(viewer.notice(EXTENDED_SIZE).0, [0, 0, 100, 80]);
}

#[test]
fn a_hotspot_outside_the_cursor_moves_to_its_edge() {
    let (backend, mut vm) = serve(&Picture::pattern(200, 100, 1), "");
    vm.create(2, &Picture::cursor());
    vm.cursor(update_cursor(0, 30, 20, 2, 64, (-3i32).cast_unsigned()));
    assert_eq!(Viewer::connect(&backend, &[CURSOR]).notice(CURSOR).0, [63, 0, 64, 64]);
}

#[test]
fn viewers_stay_through_no_signal_mode_changes_and_reboots() {
    let backend = Backend::start(&format!("{SERVE} --resolution 640x480"));
    let mut viewers =
        [&[EXTENDED_SIZE][..], &[DESKTOP_SIZE], &[]].map(|list| Viewer::connect(&backend, list));
    let has_no_signal = |viewer: &Viewer| {
        viewer.picture.at(0, 0) == 0x14161a && viewer.picture.count(0x8a919c) > 100
    };
    for (width, height) in [(800, 600), (320, 200)] {
        viewers.iter_mut().for_each(|viewer| viewer.wait_until(has_no_signal));
        let (mut vm, picture) =
            (Vm::connect(&backend, Flavour::Qemu), Picture::pattern(width, height, 1));
        vm.show(0, 1, &picture);
        viewers[..2].iter_mut().for_each(|viewer| viewer.wait_for(&picture));
        let fitted =
            Picture::draw(
                640,
                480,
                |x, y| if x < width && y < height { picture.at(x, y) } else { 0 },
            );
        viewers[2].wait_for(&fitted);
    }
}

#[test]
fn every_head_has_an_address() {
    let (backend, mut vm) =
        serve(&Picture::pattern(100, 80, 0), "--resolution 100x80 --resolution 90x70");
    vm.show(1, 2, &Picture::pattern(90, 70, 1));
    Viewer::connect_to(&backend.vnc_address(1), &[]).wait_for(&Picture::pattern(90, 70, 1));

    let unix =
        Backend::start("--renderer 2d --vnc unix:vnc --resolution 100x80 --resolution 90x70");
    for name in ["vnc", "vnc.1"] {
        let mut greeting = [0; 12];
        std::os::unix::net::UnixStream::connect(unix.path(name))
            .unwrap()
            .read_exact(&mut greeting)
            .unwrap();
        assert_eq!(&greeting, b"RFB 003.008\n");
    }
}

/// Returns the reason and the status of the answer.
fn ask_for_size(viewer: &mut Viewer, width: u32, height: u32) -> [u32; 2] {
    viewer.send(&[
        &[251, 0],
        &shorts(&[width, height]),
        &[1, 0],
        &shorts(&[0, 1, 0, 0, width, height, 0, 0]),
    ]);
    let header = viewer.notice(EXTENDED_SIZE).0;
    [header[0], header[1]]
}

#[test]
fn a_refused_resize_loses_no_change_of_the_picture() {
    let pictures = [0, 1].map(|seed| Picture::pattern(100, 80, seed));
    let (backend, mut vm) = serve(&pictures[0], "--view-only");
    let mut viewer = Viewer::connect(&backend, &[EXTENDED_SIZE]);
    viewer.wait_for(&pictures[0]);
    vm.update(1, 0, 0, &pictures[1]);
    assert_eq!(backend.screenshot(), pictures[1]);
    assert_eq!(ask_for_size(&mut viewer, 640, 480), [1, 1]);
    viewer.wait_for(&pictures[1]);
}

#[test]
fn a_resize_reaches_the_guest_as_a_config_change() {
    let backend = Backend::start(SERVE);
    let mut vm = Vm::connect(&backend, Flavour::CloudHypervisor);
    let mut viewer = Viewer::connect(&backend, &[EXTENDED_SIZE]);
    let expect_interrupt = |vm: &Vm| {
        let mut message = [0; 12];
        vm.vmm.requests.as_ref().unwrap().socket().read_exact(&mut message).unwrap();
        assert_eq!(
            (words_of(&message), words_of(&vm.vmm.read_config(0, 4))),
            (vec![2, 1, 0], vec![1])
        );
    };
    vm.modes();
    assert_eq!(ask_for_size(&mut viewer, 9000, 700), [1, 3]);
    assert_eq!(ask_for_size(&mut viewer, 1001, 701), [1, 4]);
    expect_interrupt(&vm);
    assert_eq!(vm.modes()[0], (1001, 701));

    // A second change, just before the guest clears the first, is not lost.
    stdout(backend.run(&["resize", "--no-wait", "900x650"]));
    expect_interrupt(&vm);
    vm.vmm.write_config(4, &bytes_of(&[1]));
    expect_interrupt(&vm);
    assert_eq!(vm.modes()[0], (900, 650));
    vm.vmm.write_config(4, &bytes_of(&[1]));
    assert_eq!(vm.vmm.read_config(0, 4), [0; 4]);

    vm.show(0, 1, &Picture::pattern(900, 650, 1));
    viewer.wait_for(&Picture::pattern(900, 650, 1));
    vm.vmm.stop();
    assert!(stderr(backend.run(&["resize", "800x600"]), 1).contains("not running"));
}

#[test]
fn a_resize_is_refused_where_qemu_would_refuse_it() {
    let (backend, mut vm) = serve(&Picture::pattern(100, 80, 0), "--resolution 100x80");
    let _window = vm.open_window(&[]);
    let mut viewer = Viewer::connect(&backend, &[EXTENDED_SIZE]);
    viewer.request(false);
    assert_eq!(viewer.notice(EXTENDED_SIZE).0, [0, 0, 100, 80]);
    assert_eq!(ask_for_size(&mut viewer, 800, 600), [1, 1]);
    assert!(stderr(backend.run(&["resize", "800x600"]), 1).contains("cannot tell the guest"));
    assert_eq!(vm.modes()[0], (100, 80));
}

#[test]
fn a_malformed_message_closes_only_its_own_connection() {
    let (backend, mut vm) = serve(&Picture::pattern(100, 80, 0), "");
    let mut bystander = Viewer::connect(&backend, &[]);
    let format = |bits: u8, shift: u8| {
        [&[0, 0, 0, 0, bits, 24, 0, 1, 0, 255, 0, 255, 0, 255, shift][..], &[0; 5]].concat()
    };
    for (message, reason) in [
        (vec![99], "unknown message type 99"),
        (vec![255, 7], "unknown QEMU message 7"),
        (format(24, 16), "pixel format is impossible"),
        (format(32, 200), "pixel format is impossible"),
        (vec![2, 0, 255, 255], "list of encodings has a size of 65535"),
        (vec![6, 0, 0, 0, 0x7f, 255, 255, 255], "clipboard has a size of 2147483647"),
        (vec![6, 0, 0, 0, 0x80, 0, 0, 0], "clipboard has a size of 2147483648"),
        (vec![6, 0, 0, 0, 255, 255, 255, 250, 0x10, 0, 0, 1, 9, 9], "clipboard data is corrupt"),
        (vec![248, 0, 0, 0, 0, 0, 0, 0, 65], "fence has a size of 65"),
    ] {
        let before = backend.log().matches(reason).count();
        let mut viewer = Viewer::connect(&backend, &[]);
        viewer.send(&[&message]);
        viewer.expect_close();
        wait_until(reason, || backend.log().matches(reason).count() > before);
    }
    // These are odd, but allowed.
    bystander.send(&[&[3, 0], &[255; 8], &[3, 0], &[0; 8], &[5, 255, 255, 255, 255, 255]]);
    bystander.request(true);
    vm.update(1, 0, 0, &Picture::pattern(100, 80, 1));
    bystander.wait_for(&Picture::pattern(100, 80, 1));
}
