//! Random transfers, flushes and flips, held against a naive model of the pixels.

use std::cell::RefCell;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::{Backend, Picture};
use crate::vmm::command::*;
use crate::vmm::{Vm, Window, bytes_of};

const WIDTH: u32 = 150;
const HEIGHT: u32 = 140;
const BYTES: u32 = WIDTH * HEIGHT * 4;

#[derive(Clone, Debug)]
enum Step {
    /// The guest rewrites a whole backing.
    Scribble {
        buffer: usize,
        seed: u32,
    },
    /// Without an offset, from where the rectangle lies.
    Transfer {
        buffer: usize,
        rect: Rect,
        offset: Option<u32>,
    },
    Flush {
        buffer: usize,
        rect: Rect,
    },
    SetScanout {
        buffer: usize,
        rect: Rect,
    },
    Look,
}

/// Mostly within a resource, and sometimes over its edge.
fn rect() -> impl Strategy<Value = Rect> {
    let inside =
        (0..WIDTH, 0..HEIGHT).prop_flat_map(|(x, y)| [x..=x, y..=y, 0..=WIDTH - x, 0..=HEIGHT - y]);
    prop_oneof![6 => inside, 2 => Just([0, 0, WIDTH, HEIGHT]), 1 => [0..WIDTH, 0..HEIGHT, 0..WIDTH, 0..HEIGHT]]
}

fn step() -> impl Strategy<Value = Step> {
    let offset = prop::option::weighted(0.3, 0..BYTES);
    prop_oneof![
        2 => (0..2usize, 0..999u32).prop_map(|(buffer, seed)| Step::Scribble { buffer, seed }),
        6 => (0..2usize, rect(), offset).prop_map(|(buffer, rect, offset)| Step::Transfer { buffer, rect, offset }),
        6 => (0..2usize, rect()).prop_map(|(buffer, rect)| Step::Flush { buffer, rect }),
        1 => (0..2usize, rect()).prop_map(|(buffer, rect)| Step::SetScanout { buffer, rect }),
        1 => Just(Step::Look),
    ]
}

struct Model {
    backings: [Vec<u8>; 2],
    resources: [Picture; 2],
    chosen: (usize, Rect),
    shown: (usize, Rect),
    screen: Picture,
}

fn fits([x, y, width, height]: Rect) -> bool {
    x + width <= WIDTH && y + height <= HEIGHT
}

fn points([left, top, width, height]: Rect) -> impl Iterator<Item = (u32, u32)> {
    (top..top + height).flat_map(move |y| (left..left + width).map(move |x| (x, y)))
}

impl Model {
    fn transfer(&mut self, buffer: usize, rect: Rect, offset: u32) -> bool {
        let source = |(x, y)| (offset + (y - rect[1]) * WIDTH * 4 + (x - rect[0]) * 4) as usize;
        if !fits(rect) || points(rect).any(|point| source(point) + 4 > BYTES as usize) {
            return false;
        }
        for (x, y) in points(rect) {
            let bytes = &self.backings[buffer][source((x, y))..];
            self.resources[buffer].pixels[(y * WIDTH + x) as usize] =
                u32::from_le_bytes([bytes[0], bytes[1], bytes[2], 0]);
        }
        true
    }

    fn flush(&mut self, buffer: usize, rect: Rect) {
        let (chosen, [left, top, width, height]) = self.chosen;
        for (x, y) in points(rect).filter(|(x, y)| {
            buffer == chosen && (left..left + width).contains(x) && (top..top + height).contains(y)
        }) {
            if self.shown != self.chosen {
                self.shown = self.chosen;
                self.screen = self.resources[buffer].crop(self.chosen.1);
            }
            self.screen.pixels[((y - top) * width + x - left) as usize] =
                self.resources[buffer].at(x, y);
        }
    }
}

struct Rig {
    backend: Backend,
    vm: Vm,
    window: Option<Window>,
    in_renderer: bool,
}

impl Rig {
    /// Makes resources 1 and 2, with backings cut at `cuts` and scattered in reverse.
    fn set_up(&mut self, mut cuts: Vec<u32>) -> [Vec<(u64, u32)>; 2] {
        cuts.extend([0, BYTES]);
        cuts.sort_unstable();
        let vm = &mut self.vm;
        let backings = [1, 2].map(|resource| {
            let base = vm.vmm.ram.allocate(BYTES.into());
            vm.vmm.ram.write(base, &[0; BYTES as usize]);
            let entries: Vec<_> = cuts
                .windows(2)
                .map(|cut| (base + u64::from(BYTES - cut[1]), cut[1] - cut[0]))
                .collect();
            vm.run([create_2d(resource, BGRX, WIDTH, HEIGHT), attach_backing(resource, &entries)]);
            entries
        });
        if self.in_renderer {
            vm.run([
                create_context(1),
                attach_resource(1, 1),
                attach_resource(1, 2),
                submit(1, &[]),
                destroy_context(1),
            ]);
        }
        vm.flip(0, 1, WIDTH, HEIGHT);
        backings
    }

    fn play(&mut self, cuts: Vec<u32>, steps: Vec<Step>) {
        self.vm.vmm.reset();
        let entries = self.set_up(cuts);
        let (black, whole) = (Picture::solid(WIDTH, HEIGHT, 0), (0, [0, 0, WIDTH, HEIGHT]));
        let (backings, resources) =
            ([0; 2].map(|_| vec![0; BYTES as usize]), [black.clone(), black.clone()]);
        let mut model = Model { backings, resources, chosen: whole, shown: whole, screen: black };
        for step in steps.into_iter().chain([Step::Look]) {
            let (command, is_valid) = match step {
                Step::Scribble { buffer, seed } => {
                    model.backings[buffer] =
                        bytes_of(&Picture::pattern(WIDTH, HEIGHT, seed).pixels);
                    let mut rest = &model.backings[buffer][..];
                    for &(address, length) in &entries[buffer] {
                        self.vm.vmm.ram.write(address, rest.split_off(..length as usize).unwrap());
                    }
                    continue;
                }
                Step::Look => {
                    self.backend.screenshot().equals(&model.screen).unwrap();
                    self.window.iter_mut().for_each(|window| window.wait_for(0, &model.screen));
                    continue;
                }
                Step::Transfer { buffer, rect, offset } => {
                    let offset = offset.unwrap_or((rect[1] * WIDTH + rect[0]) * 4);
                    (
                        transfer_2d(buffer as u32 + 1, rect, offset.into()),
                        model.transfer(buffer, rect, offset),
                    )
                }
                Step::Flush { buffer, rect } => {
                    if fits(rect) {
                        model.flush(buffer, rect);
                    }
                    (flush(buffer as u32 + 1, rect), fits(rect))
                }
                Step::SetScanout { buffer, rect } => {
                    let is_valid = fits(rect) && rect[2] > 0 && rect[3] > 0;
                    if is_valid {
                        model.chosen = (buffer, rect);
                    }
                    (set_scanout(0, buffer as u32 + 1, rect), is_valid)
                }
            };
            assert_eq!(
                self.vm.ask(command).code,
                if is_valid { OK } else { BAD_PARAMETER },
                "{step:?}"
            );
        }
    }
}

fn check(renderer: &str, watched: bool) {
    let (backend, vm) = Vm::start(&format!("--renderer {renderer}"));
    let window = watched.then(|| vm.open_window(&[]));
    let rig = RefCell::new(Rig { backend, vm, window, in_renderer: renderer != "2d" });
    let config = Config {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_time: 60_000,
        ..Config::default()
    };
    let cases = (prop::collection::vec(0..BYTES, 0..12), prop::collection::vec(step(), 1..100));
    let outcome = TestRunner::new(config).run(&cases, |(cuts, steps)| {
        rig.borrow_mut().play(cuts, steps);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn with_nobody_watching() {
    check("2d", false);
}

#[test]
fn with_a_window() {
    check("2d", true);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn with_the_pixels_in_the_renderer() {
    check("software", true);
}
