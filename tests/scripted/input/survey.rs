//! Learning the heads' places from a desktop that moves its pointer as the tablet says.

use super::{Device, EV_ABS, start};
use crate::rfb::Viewer;
use crate::support::{Backend, Picture, Process, wait_until};
use crate::vmm::Vm;
use crate::vmm::command::{set_scanout, update_cursor};

const SIZES: [[u32; 2]; 2] = [[512, 256], [640, 512]];
const CURSOR: u32 = 9;
const BUTTON_LEFT: u16 = 0x110;

/// A head's corner on the desktop, and how many of its pixels make one of the desktop's.
#[derive(Clone, Copy)]
struct Output {
    corner: [f64; 2],
    scale: f64,
}

/// How a desktop has arranged two heads, and the size that it stretches the tablet over.
type Arrangement = ([Output; 2], [f64; 2]);

const fn at(x: f64, y: f64) -> Output {
    Output { corner: [x, y], scale: 1.0 }
}

const IN_ORDER: Arrangement = ([at(0., 0.), at(512., 0.)], [1152., 512.]);
const REVERSED: Arrangement = ([at(640., 0.), at(0., 0.)], [1152., 512.]);
const WESTON: Arrangement = ([at(0., 0.), at(512., 0.)], [512., 256.]);
const STACKED: Arrangement = ([at(60., 512.), at(0., 0.)], [640., 768.]);
const SCALED: Arrangement = ([at(0., 0.), Output { scale: 2.0, ..at(512., 0.) }], [832., 256.]);

/// Plays a Wayland compositor.
struct Desktop {
    backend: Backend,
    vm: Vm,
    tablet: Device,
    arrangement: Arrangement,
    /// Without this, the pointer is drawn into the picture.
    has_cursor_plane: bool,
    spot: [f64; 2],
    /// The head and the pixel that the pointer is on.
    pointer: (u32, [u32; 2]),
    moves: usize,
    clicks: Vec<(u32, [u32; 2])>,
    last_resource: u32,
}

impl Desktop {
    fn start(arrangement: Arrangement, has_cursor_plane: bool) -> Self {
        let (backend, mut vm, [_, tablet, _], _) =
            start("--resolution 512x256 --resolution 640x512");
        vm.create(CURSOR, &Picture::cursor());
        let mut desktop = Self {
            backend,
            vm,
            tablet,
            arrangement,
            has_cursor_plane,
            spot: [0.0; 2],
            pointer: (0, [0; 2]),
            moves: 0,
            clicks: Vec::new(),
            last_resource: CURSOR,
        };
        desktop.draw();
        desktop
    }

    fn draw(&mut self) {
        for (head, [width, height]) in (0..).zip(SIZES) {
            let mut picture = Picture::solid(width, height, 0x203040);
            if let (on, [x, y]) = self.pointer
                && on == head
                && !self.has_cursor_plane
            {
                picture.paste(x.min(width - 8), y.min(height - 8), &Picture::solid(8, 8, 0xffffff));
            }
            self.last_resource += 1;
            self.vm.show(head, self.last_resource, &picture);
        }
    }

    /// Moves the pointer to the tablet's spot, or to the nearest pixel that a head has.
    fn move_pointer(&mut self) {
        let (outputs, span) = self.arrangement;
        let nearest_on = |head: usize| {
            let Output { corner, scale } = outputs[head];
            let exact = [0, 1].map(|axis| (self.spot[axis] * span[axis] - corner[axis]) * scale);
            let pixel =
                [0, 1].map(|axis| exact[axis].clamp(0.0, f64::from(SIZES[head][axis]) - 0.01));
            (
                (exact[0] - pixel[0]).hypot(exact[1] - pixel[1]),
                (head as u32, pixel.map(|at| at as u32)),
            )
        };
        let [first, second] = [0, 1].map(nearest_on);
        self.pointer = if first.0 <= second.0 { first.1 } else { second.1 };
        self.moves += 1;
        if !self.has_cursor_plane {
            return self.draw();
        }
        let (head, [x, y]) = self.pointer;
        self.vm.cursor(update_cursor(head, x as i32 - 3, y as i32 - 5, CURSOR, 3, 5));
        self.vm.cursor(update_cursor(1 - head, 0, 0, 0, 0, 0));
    }

    /// Acts on the tablet's events until `is_done`.
    fn run_until(&mut self, mut is_done: impl FnMut(&Self) -> bool) {
        wait_until("the desktop is done", || {
            while let Some(event) = self.tablet.poll() {
                match event {
                    (EV_ABS, axis, value) => {
                        self.spot[usize::from(axis)] = f64::from(value) / 32768.0;
                        if axis == 1 {
                            self.move_pointer();
                        }
                    }
                    (_, BUTTON_LEFT, 1) => self.clicks.push(self.pointer),
                    _ => {}
                }
            }
            is_done(self)
        });
    }

    /// Runs `click`, and returns the head and the pixel that the desktop has got it at.
    fn click(&mut self, head: u32, [x, y]: [u32; 2]) -> (u32, [u32; 2]) {
        let [head, x, y] = [head, x, y].map(|number| number.to_string());
        let mut click =
            Process::start(&mut self.backend.command(&["click", "--head", &head, &x, &y]));
        self.run_until(|_| !click.is_running());
        assert_eq!(self.clicks.len(), 1);
        self.clicks.remove(0)
    }

    #[track_caller]
    fn check_clicks(&mut self) {
        for (head, pixel) in
            [(1, [100, 100]), (0, [511, 255]), (1, [639, 511]), (0, [0, 0]), (1, [321, 7])]
        {
            assert_eq!(self.click(head, pixel), (head, pixel));
        }
    }
}

#[test]
fn heads_of_different_scales_are_hit_within_two_pixels() {
    let mut desktop = Desktop::start(SCALED, true);
    for (head, pixel) in [(1, [100, 100]), (0, [500, 250]), (1, [630, 500]), (0, [5, 5])] {
        let (found_head, found) = desktop.click(head, pixel);
        let error = found[0].abs_diff(pixel[0]).max(found[1].abs_diff(pixel[1]));
        assert!(found_head == head && error <= 2, "{pixel:?} is at {found:?} of head {found_head}");
    }
}

#[test]
fn a_miss_is_noticed_where_the_pointer_already_stands() {
    let mut desktop = Desktop::start(REVERSED, true);
    desktop.spot = [100.5 / 1152.0, 100.5 / 512.0];
    desktop.move_pointer();
    assert_eq!(desktop.click(0, [100, 100]), (0, [100, 100]));
}

#[test]
fn a_desktop_that_is_in_order_gets_no_move_but_those_asked_for() {
    let mut desktop = Desktop::start(IN_ORDER, true);
    desktop.check_clicks();
    assert_eq!(desktop.moves, 5);
}

#[test]
fn the_first_click_hits_also_after_the_guest_has_rearranged_its_heads() {
    let mut desktop = Desktop::start(IN_ORDER, true);
    for arrangement in [REVERSED, STACKED, WESTON, IN_ORDER] {
        desktop.arrangement = arrangement;
        desktop.check_clicks();
    }
}

#[test]
fn a_pointer_that_is_drawn_into_the_picture_tells_the_usual_layouts_apart() {
    for arrangement in [WESTON, REVERSED, IN_ORDER] {
        Desktop::start(arrangement, false).check_clicks();
    }
}

#[test]
fn a_viewers_pointer_is_put_right_when_it_rests() {
    let mut desktop = Desktop::start(REVERSED, true);
    let mut viewer = Viewer::connect_to(&desktop.backend.vnc_address(1), &[]);
    viewer.pointer(100, 100, 0);
    desktop.run_until(|desktop| desktop.pointer == (1, [100, 100]));
}

#[test]
fn the_click_that_wakes_the_monitors_hits() {
    let mut desktop = Desktop::start(REVERSED, true);
    desktop.check_clicks();
    desktop.vm.run([0, 1].map(|head| set_scanout(head, 0, [0; 4])));
    assert_eq!(desktop.click(0, [50, 50]), (0, [50, 50]));
}

#[test]
fn no_survey_moves_the_pointer_while_a_button_is_down() {
    let mut desktop = Desktop::start(REVERSED, true);
    let mut viewer = Viewer::connect_to(&desktop.backend.vnc_address(0), &[]);
    viewer.pointer(10, 10, 1);
    desktop.run_until(|desktop| !desktop.clicks.is_empty());
    let mut script = Process::start(&mut desktop.backend.command(&["move", "200", "200"]));
    desktop.run_until(|_| !script.is_running());
    assert_eq!(desktop.moves, 2);
}
