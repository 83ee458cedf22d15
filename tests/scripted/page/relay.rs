//! A link between a browser and a backend that can stall, as a real one does: it loses nothing, and
//! delivers it all once it is back.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use super::url_at;
use crate::support::Backend;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    Dead,
    /// Nothing gets from the browser to the backend.
    DeadUpwards,
    /// Only the connections for pictures are dead.
    DeadPictures,
    /// Each connection carries 40 kB a second from the backend.
    Slow,
}

pub struct Relay {
    pub url: String,
    fault: Arc<(Mutex<Fault>, Condvar)>,
}

impl Relay {
    pub fn start(backend: &Backend) -> Self {
        let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), backend.web_address());
        let url = url_at(backend, &format!("http://{}/", listener.local_addr().unwrap()));
        let relay = Self { url, fault: Arc::default() };
        let fault = relay.fault.clone();
        std::thread::spawn(move || {
            for browser in listener.incoming().flatten() {
                let (fault, target) = (fault.clone(), target.clone());
                std::thread::spawn(move || carry(&browser, &TcpStream::connect(target)?, &fault));
            }
        });
        relay
    }

    pub fn set(&self, fault: Fault) {
        *self.fault.0.lock().unwrap() = fault;
        self.fault.1.notify_all();
    }
}

fn carry(
    browser: &TcpStream,
    backend: &TcpStream,
    fault: &(Mutex<Fault>, Condvar),
) -> std::io::Result<()> {
    let mut start = [0; 15];
    browser.peek(&mut start)?;
    let pass = |mut from: &TcpStream, mut to: &TcpStream, is_upwards: bool| {
        let is_stalled = |fault: &mut Fault| match fault {
            Fault::Dead => true,
            Fault::DeadUpwards => is_upwards,
            Fault::DeadPictures => &start == b"GET /websockify",
            _ => false,
        };
        let mut buffer = [0; 4000];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            let now = *fault.1.wait_while(fault.0.lock().unwrap(), is_stalled).unwrap();
            if length == 0 || to.write_all(&buffer[..length]).is_err() {
                return to.shutdown(Shutdown::Write);
            } else if now == Fault::Slow && !is_upwards {
                std::thread::sleep(Duration::from_micros(25) * length as u32);
            }
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| pass(browser, backend, true));
        pass(backend, browser, false)
    })
}
