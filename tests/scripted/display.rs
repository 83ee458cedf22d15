//! 2D commands, heads and the cursor, as a screenshot and QEMU's window show them.

use crate::support::{Picture, stderr, wait_until};
use crate::vmm::command::*;
use crate::vmm::{Vm, bytes_of};

#[test]
fn all_eight_formats_give_the_same_colours() {
    let (backend, mut vm) = Vm::start("--renderer 2d");
    let picture = Picture::pattern(97, 71, 1);
    for (resource, (format, order)) in (1..).zip(FORMATS) {
        let encoded = Picture::draw(97, 71, |x, y| {
            let [_, red, green, blue] = picture.at(x, y).to_be_bytes();
            let byte = |index: usize| match order.as_bytes()[index] {
                b'R' => red,
                b'G' => green,
                b'B' => blue,
                _ => x as u8,
            };
            u32::from_le_bytes([0, 1, 2, 3].map(byte))
        });
        vm.run([create_2d(resource, format, 97, 71)]);
        vm.flip(0, resource, 97, 71);
        assert_eq!(
            backend.screenshot().equals(&Picture::solid(97, 71, 0)),
            Ok(()),
            "a new resource is zeros"
        );
        vm.back(resource, 97, 71);
        vm.update(resource, 0, 0, &encoded);
        assert_eq!(backend.screenshot().equals(&picture), Ok(()), "{order}");
    }
}

#[test]
fn a_window_that_opens_after_the_last_flip_gets_its_picture() {
    let (_backend, mut vm) = Vm::start("--renderer 2d");
    (1..5).for_each(|resource| vm.show(0, resource, &Picture::pattern(100, 80, resource)));
    vm.open_window(&[]).wait_for(0, &Picture::pattern(100, 80, 4));
}

#[test]
fn sixteen_heads_share_one_resource() {
    let (backend, mut vm) =
        Vm::start(&format!("--renderer 2d {}", "--resolution 100x70 ".repeat(16)));
    let mut window = vm.open_window(&[]);
    let desktop = Picture::pattern(400, 280, 1);
    let part = |head: u32| [head % 4 * 100, head / 4 * 70, 100, 70];
    vm.create(1, &desktop);
    vm.run(
        (0..16).map(|head| set_scanout(head, 1, part(head))).chain([flush(1, [0, 0, 400, 280])]),
    );
    let mut expected = desktop;
    let patch = Picture::pattern(150, 100, 2);
    expected.paste(90, 60, &patch);
    vm.update(1, 90, 60, &patch);
    for head in 0..16 {
        let shown = backend.try_screenshot(&["--head", &head.to_string()]).unwrap();
        assert_eq!(shown.equals(&expected.crop(part(head))), Ok(()), "head {head}");
        window.wait_for(head as usize, &shown);
    }
    assert!(stderr(backend.run(&["screenshot", "--head", "16", "-"]), 1).contains("no head 16"));
}

#[test]
fn a_command_may_be_cut_at_any_byte() {
    let (backend, mut vm) = Vm::start("--renderer 2d");
    let picture = Picture::pattern(64, 64, 1);
    vm.create(1, &picture);
    for command in [set_scanout(0, 1, [0, 0, 64, 64]), flush(1, [0, 0, 64, 64])] {
        vm.vmm.rings[0].offer(&vm.vmm.ram, &bytes_of(&command.0), 3, 24);
        assert_eq!(vm.take().code, OK);
    }
    backend.screenshot().equals(&picture).unwrap();
}

#[test]
fn the_cursor_is_drawn_only_on_request_and_keeps_its_alpha() {
    let (backend, mut vm) = Vm::start("--renderer 2d");
    let mut window = vm.open_window(&[]);
    let (picture, cursor) = (Picture::pattern(200, 100, 1), Picture::cursor());
    let with_cursor = || backend.try_screenshot(&["--cursor"]).unwrap();
    vm.show(0, 1, &picture);
    vm.create(2, &cursor);
    vm.cursor(update_cursor(0, 30, 20, 2, 5, 7));
    with_cursor().equals(&picture.with_cursor(&cursor, 30, 20)).unwrap();
    backend.screenshot().equals(&picture).unwrap();
    window.wait_until(|window| window.cursor == Some((cursor.clone(), 5, 7)));

    for (x, y) in [(-5, -3), (190, 95), (-64, 0), (i32::MIN, i32::MAX), (200, 100)] {
        vm.cursor(move_cursor(0, x, y));
        assert_eq!(with_cursor().equals(&picture.with_cursor(&cursor, x, y)), Ok(()), "at {x},{y}");
        window.wait_until(|window| window.cursor_position == Some((x, y)));
    }

    vm.cursor(update_cursor(0, 30, 20, 0, 0, 0));
    vm.cursor(move_cursor(0, 31, 21));
    with_cursor().equals(&picture).unwrap();
    window.wait_until(|window| window.cursor_position.is_none());
}

#[test]
fn a_cursor_shape_waits_for_the_transfer_before_it() {
    let (backend, mut vm) = Vm::start("--renderer 2d");
    let picture = Picture::pattern(100, 100, 1);
    vm.show(0, 1, &picture);
    vm.create(2, &Picture::solid(64, 64, 0));
    vm.paint(2, 0, 0, &Picture::cursor());
    vm.vmm.enable(false);
    (0..200).for_each(|_| vm.offer(&flush(1, [0, 0, 1, 1])));
    vm.offer(&transfer_2d(2, [0, 0, 64, 64], 0));
    vm.vmm.rings[1].offer(&vm.vmm.ram, &bytes_of(&update_cursor(0, 0, 0, 2, 0, 0).0), 99, 0);
    vm.vmm.enable(true);
    vm.vmm.rings[1].take(&vm.vmm.ram);
    backend
        .try_screenshot(&["--cursor"])
        .unwrap()
        .equals(&picture.with_cursor(&Picture::cursor(), 0, 0))
        .unwrap();
}

#[test]
fn a_head_that_is_turned_off_has_no_picture() {
    let (backend, mut vm) = Vm::start("--renderer 2d");
    let mut window = vm.open_window(&[]);
    assert!(backend.try_screenshot(&[]).unwrap_err().contains("head 0 has no picture"));
    let picture = Picture::pattern(80, 70, 1);
    vm.show(0, 1, &picture);
    window.wait_for(0, &picture);
    vm.run([set_scanout(0, 0, [0; 4])]);
    window.wait_until(|window| window.surfaces[0].is_none());
    assert!(backend.try_screenshot(&[]).is_err());

    vm.flip(0, 1, 80, 70);
    window.wait_for(0, &picture);
    vm.run([unref(1)]);
    wait_until("freeing the shown resource turns the head off", || {
        backend.try_screenshot(&[]).is_err()
    });
}
