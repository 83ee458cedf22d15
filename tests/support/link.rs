//! A network link of a given rate and round trip, between loopback ports.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

const PACKET_BYTES: usize = 4500;
/// What waits in front of the narrow part, as in a home router. The sender is held up beyond that.
const BUFFER: Duration = Duration::from_millis(200);

pub struct Link {
    /// Where to connect.
    pub address: String,
    downlink: Arc<Narrows>,
}

/// All connections share it.
struct Narrows {
    megabits: AtomicU32,
    free_at: Mutex<Instant>,
}

impl Link {
    /// The rate holds towards the one who connects. The other way has only the delay.
    pub fn to(server: &str, megabits: u32, round_trip: Duration) -> Self {
        let (listener, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.to_owned());
        let downlink =
            Arc::new(Narrows { megabits: megabits.into(), free_at: Instant::now().into() });
        let link = Self {
            address: listener.local_addr().unwrap().to_string(),
            downlink: downlink.clone(),
        };
        spawn(move || {
            for near in listener.incoming().flatten() {
                let far = TcpStream::connect(&server)?;
                carry(&near, &far, None, round_trip / 2)?;
                carry(&far, &near, Some(downlink.clone()), round_trip / 2)?;
            }
            io::Result::Ok(())
        });
        link
    }

    pub fn set_rate(&self, megabits: u32) {
        self.downlink.megabits.store(megabits, SeqCst);
    }
}

impl Narrows {
    /// When a packet that comes now will be through.
    fn pass(&self, bytes: usize) -> Instant {
        let mut free_at = self.free_at.lock().unwrap();
        let time = Duration::from_micros(8 * bytes as u64) / self.megabits.load(SeqCst);
        *free_at = (*free_at).max(Instant::now()) + time;
        *free_at
    }
}

fn sleep_until(time: Instant) {
    sleep(time.saturating_duration_since(Instant::now()));
}

fn carry(
    from: &TcpStream,
    to: &TcpStream,
    narrows: Option<Arc<Narrows>>,
    delay: Duration,
) -> io::Result<()> {
    let (mut from, mut to, (packets, arrivals)) =
        (from.try_clone()?, to.try_clone()?, mpsc::channel());
    to.set_nodelay(true)?;
    rustix::net::sockopt::set_socket_recv_buffer_size(&from, 128 << 10)?;
    spawn(move || {
        let mut packet = [0; PACKET_BYTES];
        while let Ok(length @ 1..) = from.read(&mut packet) {
            let through = narrows.as_ref().map_or_else(Instant::now, |it| it.pass(length));
            if packets.send((through + delay, packet[..length].to_vec())).is_err() {
                break;
            }
            sleep_until(through - BUFFER);
        }
    });
    spawn(move || {
        for (time, packet) in arrivals {
            sleep_until(time);
            to.write_all(&packet)?;
        }
        to.shutdown(Shutdown::Write)
    });
    Ok(())
}
