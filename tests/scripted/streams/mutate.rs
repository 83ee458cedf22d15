//! Small mistakes in a scene. All keep its framing, so the device passes it to the renderer.

use std::ops::Range;

use super::encode::{Packet, is_shader, reframe};
use super::random::Random;
use super::scene::{HANDLES, RESOURCES};

/// Limits of tables and of integers, with their neighbours, and then infinity and NaN.
const EDGES: [u32; 18] = [
    0,
    1,
    2,
    3,
    8,
    16,
    31,
    32,
    0xff,
    0x100,
    0xffff,
    0x1_0000,
    0x7fff_ffff,
    0x8000_0000,
    0xffff_fffc,
    0xffff_ffff,
    0x7f80_0000,
    0x7fc0_0000,
];

type Mutation = fn(&mut Vec<Packet>, &mut Random);

/// Makes one mistake.
pub fn mutate(packets: &mut Vec<Packet>, random: &mut Random) {
    let mutations: [Mutation; 12] = [
        |packets, random| change_word(packets, random, |_, random| random.pick(&EDGES)),
        |packets, random| change_word(packets, random, |_, random| random.pick(&EDGES)),
        |packets, random| change_word(packets, random, |word, random| word ^ 1 << random.below(32)),
        |packets, random| swap_id(packets, random, HANDLES),
        |packets, random| swap_id(packets, random, RESOURCES),
        |packets, random| swap_id(packets, random, RESOURCES),
        |packets, random| drop(take_packet(packets, random)),
        repeat_packet,
        move_packet,
        |packets, random| resize(any(packets, random), random),
        |packets, random| change_shader(packets, random, cut_text),
        |packets, random| change_shader(packets, random, change_digit),
    ];
    random.pick(&mutations)(packets, random);
}

fn any<'a, T>(items: &'a mut [T], random: &mut Random) -> &'a mut T {
    &mut items[random.below(items.len())]
}

fn change_word(packets: &mut [Packet], random: &mut Random, change: fn(u32, &mut Random) -> u32) {
    let body = &mut any(packets, random)[1..];
    if !body.is_empty() {
        let word = any(body, random);
        *word = change(*word, random);
    }
}

/// Puts one of `ids` in the place of another, which is mostly of another kind.
fn swap_id(packets: &mut [Packet], random: &mut Random, ids: Range<u32>) {
    let mut uses: Vec<_> = packets.iter_mut().flatten().filter(|word| ids.contains(word)).collect();
    **any(&mut uses, random) = ids.start + random.below(ids.len()) as u32;
}

fn take_packet(packets: &mut Vec<Packet>, random: &mut Random) -> Packet {
    packets.remove(random.below(packets.len()))
}

fn repeat_packet(packets: &mut Vec<Packet>, random: &mut Random) {
    let packet = any(packets, random).clone();
    packets.insert(random.below(packets.len() + 1), packet);
}

fn move_packet(packets: &mut Vec<Packet>, random: &mut Random) {
    let packet = take_packet(packets, random);
    packets.insert(random.below(packets.len() + 1), packet);
}

fn resize(packet: &mut Packet, random: &mut Random) {
    let change = random.pick(&[-4, -2, -1, 1, 2, 3, 4, 8]);
    packet.resize(packet.len().saturating_add_signed(change).max(1), 0);
    reframe(packet);
}

fn change_shader(
    packets: &mut [Packet],
    random: &mut Random,
    change: fn(&mut Packet, &mut Random),
) {
    let mut shaders: Vec<_> = packets.iter_mut().filter(|packet| is_shader(packet)).collect();
    if !shaders.is_empty() {
        change(shaders.swap_remove(random.below(shaders.len())), random);
    }
}

/// Either ends the text early, or leaves the renderer waiting for its rest.
fn cut_text(shader: &mut Packet, random: &mut Random) {
    let end = shader.len() - random.below(shader.len());
    if random.one_in(4) {
        shader.truncate(end);
        reframe(shader);
    } else {
        shader[end..].fill(0);
    }
}

/// The digits of TGSI are mostly the numbers of registers.
fn change_digit(shader: &mut Packet, random: &mut Random) {
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut shader[1..]);
    let mut digits: Vec<_> = bytes.iter_mut().filter(|byte| byte.is_ascii_digit()).collect();
    if !digits.is_empty() {
        **any(&mut digits, random) = random.pick(b"01239");
    }
}
