//! The tablet and the mouse.

use super::{EV_ABS, EV_REL, start};
use crate::rfb::{POINTER_MODE, Viewer};
use crate::support::{Picture, stderr, stdout, virtgpud, wait_until};
use crate::vmm::command::set_scanout;

#[test]
fn buttons_and_wheels_arrive_and_motion_is_merged() {
    let (_backend, _vm, [_, mut tablet, _], mut viewer) = start("");
    (0..5000).for_each(|step| viewer.pointer(step % 500, 0, 0));
    viewer.pointer(511, 255, 1);
    viewer.synchronise();
    let motion = tablet.until((1, 0x110, 1));
    assert!(motion.len() < 20, "{} events", motion.len());
    assert_eq!(motion.last_chunk(), Some(&[(EV_ABS, 0, 32736), (EV_ABS, 1, 32704)]));
    [2, 4, 8, 16, 32, 64, 128, 0].into_iter().for_each(|buttons| viewer.pointer(511, 255, buttons));
    let mut events = tablet.until((1, 0x113, 0));
    events.retain(|event| event.0 != EV_ABS);
    let buttons = [(1, 0x110, 0), (1, 0x112, 1), (1, 0x112, 0), (1, 0x111, 1), (1, 0x111, 0)];
    let wheels = [(EV_REL, 8, 1), (EV_REL, 8, -1), (EV_REL, 6, -1), (EV_REL, 6, 1), (1, 0x113, 1)];
    assert_eq!(events, [buttons, wheels].concat());
}

#[test]
fn a_second_head_is_the_right_part_of_the_tablet() {
    let (backend, mut vm, [_, mut tablet, _], _viewer) =
        start("--resolution 512x256 --resolution 512x512");
    vm.show(1, 2, &Picture::pattern(512, 512, 1));
    Viewer::connect_to(&backend.vnc_address(1), &[]).pointer(0, 256, 0);
    assert_eq!(
        [tablet.next_event(), tablet.next_event()],
        [(EV_ABS, 0, 16384 + 16), (EV_ABS, 1, 16384 + 32)]
    );
}

#[test]
fn a_hotkey_switches_to_the_relative_mouse() {
    let (_backend, _vm, [_, _, mut mouse], mut viewer) = start("");
    assert_eq!(viewer.notice(POINTER_MODE).0[0], 1);
    [29, 56, 50].into_iter().for_each(|key| viewer.scancode(key, true));
    assert_eq!(viewer.notice(POINTER_MODE).0[0], 0);
    viewer.pointer(0x7fff - 3, 0x7fff + 4, 1);
    assert_eq!(mouse.until((1, 0x110, 1)), [(EV_REL, 0, -3), (EV_REL, 1, 4)]);
}

#[test]
fn the_tablet_follows_heads_that_nobody_watches() {
    let (backend, mut vm, [_, mut tablet, _], mut viewer) =
        start("--resolution 512x256 --resolution 512x256");
    viewer.synchronise();
    let mut expect_desktop = |width: i32| {
        // The console has the new sizes once the device has answered it.
        backend.status();
        viewer.pointer(100, 0, 0);
        assert_eq!([tablet.next_event(), tablet.next_event()][0], (EV_ABS, 0, 201 * 16384 / width));
    };
    for (resource, width) in [(2, 512), (3, 1536)] {
        vm.show(1, resource, &Picture::pattern(width, 256, 1));
        expect_desktop(512 + width as i32);
    }
    vm.run([set_scanout(1, 0, [0; 4])]);
    expect_desktop(512);
}

#[test]
fn the_pointer_reaches_a_guest_whose_screen_is_asleep() {
    let (backend, mut vm, [_, tablet, _], mut viewer) = start("");
    let mut tablet = tablet.with_room();
    vm.run([set_scanout(0, 0, [0; 4])]);
    wait_until("the head is off", || backend.try_screenshot(&[]).is_err());
    let place = [(EV_ABS, 0, 100 * 64 + 32), (EV_ABS, 1, 50 * 128 + 64)];
    viewer.pointer(100, 50, 0);
    assert_eq!([tablet.next_event(), tablet.next_event()], place);
    stdout(backend.run(&["click", "100", "50"]));
    assert_eq!(tablet.until((1, 0x110, 1))[..2], place);
}

#[test]
fn a_layout_says_where_the_heads_are() {
    for (layout, place) in [
        ("Sway", (16, 32)),
        ("1,0", (16, 32)),
        ("1", (16, 32)),
        ("0/1", (32, 256 * 32768 / 768 + 22)),
        ("weston", (32768 + 32, 64)),
    ] {
        let (backend, mut vm, [_, mut tablet, _], _viewer) =
            start(&format!("--resolution 512x256 --resolution 512x512 --head-layout {layout}"));
        vm.show(1, 2, &Picture::pattern(512, 512, 1));
        Viewer::connect_to(&backend.vnc_address(1), &[]).pointer(0, 0, 0);
        assert_eq!((tablet.next_event().2, tablet.next_event().2), place, "{layout}");
    }
    for (layout, reason) in [("0,0", "twice"), ("16", "expected weston"), ("0,", "expected weston")]
    {
        assert!(
            stderr(virtgpud().args(["--head-layout", layout]).output().unwrap(), 2)
                .contains(reason)
        );
    }
}

#[test]
fn heads_on_one_framebuffer_are_where_they_show_it_also_during_a_flip() {
    let (backend, mut vm, [_, mut tablet, _], mut viewer) =
        start("--resolution 512x256 --resolution 512x256");
    let places = [[512, 256, 512, 256], [0, 0, 512, 256]];
    for resource in [2, 3] {
        vm.create(resource, &Picture::solid(1024, 512, 1));
    }
    vm.run([set_scanout(1, 2, places[1])]);
    for (head, resource) in [(0, 2), (0, 3), (1, 3), (1, 2)] {
        vm.run([set_scanout(head, resource, places[head as usize])]);
        backend.status();
        viewer.pointer(0, 0, 0);
        assert_eq!((tablet.next_event().2, tablet.next_event().2), (16384 + 16, 16384 + 32));
    }
}
