//! For tests: each `try_*` method once more, without the prefix, panicking where that one fails.
//!
//! Only dev-dependencies turn this module's feature on, so the program cannot call these.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use vm_memory::GuestMemoryMmap;

use crate::command::Command;
use crate::pci::PciVm;
use crate::vhost_user::{
    BACKEND_CONFIG_CHANGE_MSG, BACKEND_SHMEM_MAP, Message, PROTOCOL_F_DEVICE_STATE,
};
use crate::{Buffer, Flavour, Frontend, Ram, Result, Ring, words_of};

/// Far beyond what anything takes, even on a loaded machine: it only turns a hang into a failure.
const TIMEOUT: Duration = Duration::from_secs(120);

#[track_caller]
fn unwrap<T>(outcome: Result<T>) -> T {
    match outcome {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

/// `fn name = try_name(ARGUMENTS) -> T;` defines the method `name`, which unwraps `try_name`.
macro_rules! twins {
    ($(fn $name:ident = $fallible:ident($($argument:ident: $type:ty),*) $(-> $output:ty)?;)*) => {$(
        #[doc = concat!("Like [`Self::", stringify!($fallible), "`], but panics on an error.")]
        #[track_caller]
        pub fn $name($($argument: $type),*) $(-> $output)? {
            unwrap(Self::$fallible($($argument),*))
        }
    )*};
}

impl Ram {
    twins! {
        fn duplicate = try_duplicate(self: &Self) -> Self;
        fn write = try_write(self: &Self, address: u64, bytes: &[u8]);
        fn read = try_read(self: &Self, address: u64, length: usize) -> Vec<u8>;
    }
}

impl Ring {
    twins! {
        fn place = try_place(self: &mut Self, memory: &GuestMemoryMmap, bytes: &[u8]) -> u64;
        fn offer = try_offer(self: &mut Self, memory: &GuestMemoryMmap, request: &[u8], piece: usize, room: u32);
        fn offer_buffers = try_offer_buffers(self: &mut Self, memory: &GuestMemoryMmap, buffers: &[Buffer]);
        fn kick = try_kick(self: &Self);
        fn replies_waiting = try_replies_waiting(self: &Self, memory: &GuestMemoryMmap) -> u16;
        fn take = try_take(self: &mut Self, memory: &GuestMemoryMmap) -> Vec<u8>;
    }
}

impl Frontend {
    twins! {
        fn read_config = try_read_config(self: &Self, offset: u32, size: u32) -> Vec<u8>;
        fn write_config = try_write_config(self: &Self, offset: u32, bytes: &[u8]);
        fn offer_shared_memory = try_offer_shared_memory(self: &Self) -> u64;
        fn move_to = try_move_to(self: &mut Self, socket: UnixStream);
        fn send_gpu_socket = try_send_gpu_socket(self: &Self) -> UnixStream;
        fn add_region = try_add_region(self: &Self, start: u64, length: u64);
        fn replace_memory = try_replace_memory(self: &mut Self);
        fn start = try_start(self: &mut Self);
        fn enable = try_enable(self: &Self, is_enabled: bool);
        fn stop = try_stop(self: &mut Self);
        fn reset = try_reset(self: &mut Self);
    }

    /// Negotiates with a device that has two queues, as a GPU and an input device do.
    #[track_caller]
    pub fn new(socket: UnixStream, flavour: Flavour) -> Self {
        Self::with_rings(socket, flavour, 2)
    }

    /// Negotiates with a device, of whose queues the driver will use `count`.
    #[track_caller]
    pub fn with_rings(socket: UnixStream, flavour: Flavour, count: usize) -> Self {
        unwrap(Self::try_new(socket, flavour, count, TIMEOUT))
    }

    /// Acknowledges the backend's next request with `status`. Returns its words, from the header on,
    /// and its descriptor.
    #[track_caller]
    pub fn answer_request(&self, status: u32) -> (Vec<u32>, Option<File>) {
        let Message { header, payload } = unwrap(self.try_answer_request(status));
        let mut words = vec![header.request, header.flags, header.payload_bytes as u32];
        words.extend(words_of(&payload));
        (words, header.file)
    }

    /// Grants a request for a mapping, and acknowledges the config change that must follow it.
    #[track_caller]
    pub fn answer_mapping(&self) {
        for expected in [BACKEND_SHMEM_MAP, BACKEND_CONFIG_CHANGE_MSG] {
            assert_eq!(unwrap(self.try_answer_request(0)).header.request, expected);
        }
    }

    /// Whether the backend can save and load the device's state.
    #[track_caller]
    pub fn offers_state(&self) -> bool {
        unwrap(self.try_offers(PROTOCOL_F_DEVICE_STATE))
    }

    /// Loads `state`, or with `None` saves. Returns what was saved, or `None` for a refusal.
    #[track_caller]
    pub fn transfer_state(&self, state: Option<&[u8]>) -> Option<Vec<u8>> {
        match state {
            Some(state) => unwrap(self.try_load_state(state)).then(Vec::new),
            None => unwrap(self.try_save_state()),
        }
    }
}

impl PciVm {
    twins! {
        fn write = try_write(self: &mut Self, structure: u32, offset: u64, bytes: &[u8]);
        fn read = try_read(self: &mut Self, structure: u32, offset: u64, length: usize) -> u64;
        fn negotiate = try_negotiate(self: &mut Self, choose: impl Fn(u64) -> u64) -> bool;
        fn start = try_start(self: &mut Self);
        fn set_up = try_set_up(self: &mut Self);
        fn add_ring = try_add_ring(self: &mut Self, index: u16, vector: u16) -> Ring;
        fn send = try_send(self: &mut Self, command: Command);
        fn ask = try_ask(self: &mut Self, command: Command) -> Vec<u32>;
    }

    /// Like [`Self::try_connect`], but panics on an error.
    #[track_caller]
    pub fn connect_to(socket: &Path) -> Self {
        unwrap(Self::try_connect(socket, TIMEOUT))
    }
}
