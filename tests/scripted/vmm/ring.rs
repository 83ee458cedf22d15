//! The driver's side of a split virtqueue, with indirect descriptors and EVENT_IDX.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use vm_memory::{Bytes, GuestAddress};

use super::memory::Ram;
use super::{bytes_of, wide, words_of};
use crate::support::DEADLINE;

pub const SIZE: u16 = 256;
const SPACE: u64 = 44 << 20;
const NEXT: u32 = 1;
const WRITE: u32 = 2;
const INDIRECT: u32 = 4;

/// Address, length, and whether the device writes to it.
pub type Buffer = (u64, u32, bool);

pub struct Ring {
    pub descriptors: u64,
    pub available: u64,
    pub used: u64,
    pub kick: OwnedFd,
    pub call: OwnedFd,
    pub next_available: u16,
    /// With this feature, the device says when it wants a kick.
    pub has_event_index: bool,
    next_used: u16,
    scratch: u64,
    /// Where the reply to each outstanding head goes.
    outstanding: HashMap<u16, u64>,
}

impl Ring {
    pub fn new(ram: &Ram, index: u64) -> Self {
        let base = 0x10000 + index * SPACE;
        ram.write(base, &[0; 0x3000]);
        let event = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).unwrap();
        Self {
            descriptors: base,
            available: base + 0x1000,
            used: base + 0x2000,
            kick: event(),
            call: event(),
            next_available: 0,
            has_event_index: true,
            next_used: 0,
            scratch: 0x3000,
            outstanding: HashMap::new(),
        }
    }

    /// Copies `bytes` into guest memory.
    pub fn place(&mut self, ram: &Ram, bytes: &[u8]) -> u64 {
        if self.scratch + bytes.len() as u64 > SPACE {
            self.scratch = 0x3000;
        }
        let address = self.descriptors + self.scratch;
        self.scratch += (bytes.len() as u64).next_multiple_of(16);
        ram.write(address, bytes);
        address
    }

    /// Offers a request in pieces of `piece` bytes, with `room` for its reply.
    pub fn offer(&mut self, ram: &Ram, request: &[u8], piece: usize, room: u32) {
        let mut buffers: Vec<Buffer> = request
            .chunks(piece)
            .map(|part| (self.place(ram, part), part.len() as u32, false))
            .collect();
        if room > 0 {
            buffers.push((self.place(ram, &vec![0xaa; room as usize]), room, true));
        }
        self.offer_buffers(ram, &buffers);
    }

    pub fn offer_buffers(&mut self, ram: &Ram, buffers: &[Buffer]) {
        let descriptor = |address, length, flags: u32, next: usize| {
            bytes_of(&[&wide(address)[..], &[length, flags | (next as u32) << 16]].concat())
        };
        let table = buffers.iter().enumerate().flat_map(|(index, &(address, length, writable))| {
            let flags =
                if writable { WRITE } else { 0 } | if index + 1 < buffers.len() { NEXT } else { 0 };
            descriptor(address, length, flags, index + 1)
        });
        let table: Vec<u8> = table.collect();
        let head =
            (0..SIZE).find(|head| !self.outstanding.contains_key(head)).expect("the ring is full");
        let indirect = descriptor(self.place(ram, &table), table.len() as u32, INDIRECT, 0);
        ram.write(self.descriptors + u64::from(head) * 16, &indirect);
        self.outstanding
            .insert(head, buffers.iter().find(|buffer| buffer.2).map_or(0, |buffer| buffer.0));
        ram.write(
            self.available + 4 + u64::from(self.next_available % SIZE) * 2,
            &head.to_le_bytes(),
        );
        let index = self.next_available;
        self.next_available = index.wrapping_add(1);
        store(ram, self.available + 2, self.next_available);
        if !self.has_event_index || load(ram, self.used + 4 + u64::from(SIZE) * 8) == index {
            self.kick();
        }
    }

    pub fn kick(&self) {
        rustix::io::write(&self.kick, &1u64.to_ne_bytes()).unwrap();
    }

    pub fn replies_waiting(&self, ram: &Ram) -> u16 {
        load(ram, self.used + 2).wrapping_sub(self.next_used)
    }

    /// The next reply. This sleeps until an interrupt, so a lost one fails the test.
    #[track_caller]
    pub fn take(&mut self, ram: &Ram) -> Vec<u8> {
        store(ram, self.available + 4 + u64::from(SIZE) * 2, self.next_used);
        while self.replies_waiting(ram) == 0 {
            let ready = poll(
                &mut [PollFd::new(&self.call, PollFlags::IN)],
                Some(&DEADLINE.try_into().unwrap()),
            );
            assert_eq!(ready, Ok(1), "no interrupt came");
            rustix::io::read(&self.call, &mut [0; 8]).unwrap();
        }
        let entry = words_of(&ram.read(self.used + 4 + u64::from(self.next_used % SIZE) * 8, 8));
        self.next_used = self.next_used.wrapping_add(1);
        let address = self.outstanding.remove(&(entry[0] as u16)).expect("a reply to no request");
        if entry[1] == 0 { Vec::new() } else { ram.read(address, entry[1] as usize) }
    }
}

fn store(ram: &Ram, address: u64, value: u16) {
    ram.map.store(value, GuestAddress(address), SeqCst).unwrap();
    fence(SeqCst);
}

fn load(ram: &Ram, address: u64) -> u16 {
    ram.map.load(GuestAddress(address), SeqCst).unwrap()
}
