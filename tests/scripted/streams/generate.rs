//! Nearly valid streams from seeds, which get much further into the renderer than random words.
//!
//! A refused stream spoils its context, so each needs its own [`set_up`] and [`tear_down`].

use std::ops::Range;

use super::encode::Packet;
use super::mutate::mutate;
use super::random::Random;
use super::scene::{self, BACKGROUND, Scene, TEXELS};
use crate::support::Picture;
use crate::vmm::Vm;
use crate::vmm::command::*;

/// The width and height of the first resource, which the streams draw into.
pub const SIZE: u32 = scene::SIZE;

/// The ids that [`set_up`] takes.
pub fn resources(first_resource: u32) -> Range<u32> {
    first_resource..first_resource + scene::RESOURCES.len() as u32
}

/// Creates a context and its resources, none of which needs a backing.
pub fn set_up(context: u32, first_resource: u32) -> Vec<Command> {
    let attachments = resources(first_resource).map(|id| attach_resource(context, id)).collect();
    [vec![create_context(context)], scene::create_resources(first_resource), attachments].concat()
}

pub fn tear_down(context: u32, first_resource: u32) -> Vec<Command> {
    [destroy_context(context)].into_iter().chain(resources(first_resource).map(unref)).collect()
}

/// A variation of the scene with one to three mistakes.
pub fn stream(seed: u64, first_resource: u32) -> Vec<u32> {
    let mut random = Random(seed);
    let mut packets = Scene::varied(&mut random).packets();
    for _ in 0..random.pick(&[1, 1, 2, 3]) {
        mutate(&mut packets, &mut random);
    }
    assemble(&packets, first_resource)
}

/// Draws [`valid_picture`] into the first resource.
pub fn valid_scene(first_resource: u32) -> Vec<u32> {
    assemble(&Scene::PLAIN.packets(), first_resource)
}

fn assemble(packets: &[Packet], first_resource: u32) -> Vec<u32> {
    packets.iter().flatten().map(|&word| scene::relocate(word, first_resource)).collect()
}

pub fn valid_picture() -> Picture {
    let triangle = |x, y| match x + y < SIZE - 1 {
        true => TEXELS[(y * 2 / SIZE * 2 + x * 2 / SIZE) as usize],
        false => BACKGROUND,
    };
    let thumbnail = Picture::draw(SIZE / 4, SIZE / 4, |x, y| triangle(x * 4 + 2, y * 4 + 2));
    let mut picture = Picture::draw(SIZE, SIZE, triangle);
    picture.paste(SIZE * 3 / 4, SIZE * 3 / 4, &thumbnail);
    picture
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn the_valid_scene_draws_a_textured_triangle() {
    let (backend, mut vm) = Vm::start("--renderer software");
    vm.run(set_up(1, 10));
    vm.run([submit(1, &valid_scene(10))]);
    vm.flip(0, 10, SIZE, SIZE);
    backend.screenshot().equals(&valid_picture()).unwrap();
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn variations_without_mistakes_are_accepted_and_draw() {
    let (backend, mut vm) = Vm::start("--renderer software");
    for seed in 0..20 {
        let packets = Scene::varied(&mut Random(seed)).packets();
        vm.run(set_up(1, 10));
        vm.run([submit(1, &assemble(&packets, 10))]);
        vm.flip(0, 10, SIZE, SIZE);
        let picture = backend.screenshot();
        let is_drawn = |&pixel: &u32| pixel != BACKGROUND && pixel != 0;
        assert!(picture.pixels.iter().any(is_drawn), "seed {seed} draws nothing");
        vm.run(tear_down(1, 10));
    }
}
