//! A link that delays and loses real TCP packets, in a network namespace of its own. It takes root.
//!
//! Packets for [`FAR_ADDRESS`] go to a TUN device. A relay swaps their two addresses, which leaves their checksums
//! right, and hands them back. So whoever connects there reaches a server on 127.0.0.1.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::mpsc;
use std::thread::{scope, sleep, spawn};
use std::time::{Duration, Instant};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::support::stdout;

pub const FAR_ADDRESS: &str = "127.0.0.2";
/// What may wait in front of the narrow part, as in a home router. A packet beyond that is lost.
const BUFFER: Duration = Duration::from_millis(200);
const DEVICE: &str = "lossy";
/// Where an IPv4 packet without options has its two addresses, and TCP's source port.
const ADDRESSES: std::ops::Range<usize> = 12..20;
const SOURCE_PORT: std::ops::Range<usize> = 20..22;

#[derive(Clone, Copy)]
pub struct Lossy {
    /// The rate from the server. The other way has no limit.
    pub megabits: u32,
    pub round_trip: Duration,
    /// Each way loses one packet in so many, at random.
    pub loses_one_in: u32,
}

/// Runs `work` on a thread with a network of its own, whose default congestion control is Reno. The threads and
/// processes that `work` starts are there too.
pub fn in_own_network<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let isolated = || {
        // SAFETY: the thread keeps its descriptors.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.expect("it takes root");
        std::fs::write("/proc/sys/net/ipv4/tcp_congestion_control", "reno").unwrap();
        std::fs::write("/proc/sys/net/ipv4/conf/all/route_localnet", "1").unwrap();
        ip("link set lo up");
        ip("address del 127.0.0.1/8 dev lo");
        ip("address add 127.0.0.1/32 dev lo");
        work()
    };
    scope(|scope| scope.spawn(isolated).join().unwrap())
}

fn ip(words: &str) {
    stdout(Command::new("ip").args(words.split(' ')).output().unwrap());
}

fn open_tun() -> File {
    let tun = File::options().read(true).write(true).open("/dev/net/tun").unwrap();
    // SAFETY: zeros are a valid `ifreq`, and that is what the ioctl takes.
    let status = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..DEVICE.len()].copy_from_slice(bytemuck::cast_slice(DEVICE.as_bytes()));
        request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as i16;
        libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, &raw mut request)
    };
    assert_eq!(status, 0, "{}", std::io::Error::last_os_error());
    tun
}

impl Lossy {
    /// Lays the link in front of the server on `port`, within [`in_own_network`]. `seed` chooses the lost packets.
    pub fn lay(self, port: u16, seed: u8) {
        let mut tun = open_tun();
        ip(&format!("link set {DEVICE} up"));
        ip(&format!("route add {FAR_ADDRESS} dev {DEVICE} src 127.0.0.1"));
        let [upwards, downwards] = [(); 2].map(|()| deliver_on_time(tun.try_clone().unwrap()));
        spawn(move || {
            let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
            let mut free_at = Instant::now();
            let mut buffer = [0; 2048];
            while let Ok(length) = tun.read(&mut buffer) {
                let now = Instant::now();
                let is_ipv4 = buffer[0] >> 4 == 4;
                if !is_ipv4 || random.next_u32().is_multiple_of(self.loses_one_in) {
                    continue;
                }
                let mut packet = buffer[..length].to_vec();
                packet[ADDRESSES].rotate_left(ADDRESSES.len() / 2);
                if packet[SOURCE_PORT] != port.to_be_bytes() {
                    upwards.send((now + self.round_trip / 2, packet)).unwrap();
                } else if free_at < now + BUFFER {
                    let on_the_wire = Duration::from_micros(8 * length as u64) / self.megabits;
                    free_at = free_at.max(now) + on_the_wire;
                    downwards.send((free_at + self.round_trip / 2, packet)).unwrap();
                }
            }
        });
    }
}

/// Returns a queue of packets, each of which is written to `tun` at its time.
fn deliver_on_time(mut tun: File) -> mpsc::Sender<(Instant, Vec<u8>)> {
    let (queue, packets) = mpsc::channel::<(Instant, Vec<u8>)>();
    spawn(move || {
        for (time, packet) in packets {
            sleep(time.saturating_duration_since(Instant::now()));
            tun.write_all(&packet).unwrap();
        }
    });
    queue
}
