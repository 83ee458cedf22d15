//! From a page's microphone to the capture stream of the sound card.

use std::net::TcpStream;
use std::time::Instant;

use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use crate::sound::{Card, OK, PREPARE, RELEASE, SET_PARAMS, START, STOP};
use crate::support::{
    Audio, Backend, Browser, DEADLINE, Engine, MICROPHONE_HERTZ, Speakers, ensure, eventually,
};
use crate::vmm::{bytes_of, words_of};

const CAPTURE: u32 = 1;
const RXQ: usize = 3;
/// One channel of 16 bits at 48 kHz.
const FORMAT: u32 = 1 | 5 << 8 | 7 << 16;
/// 50 ms.
const PERIOD_BYTES: usize = 4800;

impl Card {
    fn start_recording(&mut self, backend: &Backend) {
        assert_eq!(self.ask(&[SET_PARAMS, CAPTURE, 1 << 20, PERIOD_BYTES as u32, 0, FORMAT]), [OK]);
        assert_eq!([self.ask(&[PREPARE, CAPTURE]), self.ask(&[START, CAPTURE])], [[OK]; 2]);
        backend.wait_for_status("/microphone_in_use", true);
    }

    fn offer_period(&mut self) {
        self.0.rings[RXQ].offer(
            &self.0.ram,
            &bytes_of(&[CAPTURE]),
            usize::MAX,
            PERIOD_BYTES as u32 + 8,
        );
    }

    fn record(&mut self, periods: usize) -> Vec<u8> {
        (0..periods).for_each(|_| self.offer_period());
        let take = |_| {
            let mut period = self.0.rings[RXQ].take(&self.0.ram);
            assert_eq!(words_of(&period.split_off(PERIOD_BYTES)), [OK, 0]);
            period
        };
        (0..periods).flat_map(take).collect()
    }
}

fn is_silent(recorded: &[u8]) -> bool {
    recorded.iter().all(|&byte| byte == 0)
}

/// `None` if the backend refuses it.
fn connect(backend: &Backend) -> Option<WebSocket<TcpStream>> {
    let stream = TcpStream::connect(backend.web_address()).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    let url = backend.url().replace("http", "ws").replace("/?", "/microphone?");
    Some(tungstenite::client(url, stream).ok()?.0)
}

/// Returns once the backend has read it.
fn say(socket: &mut WebSocket<TcpStream>, samples: &[u8]) {
    for packet in samples.chunks(1920) {
        socket.send(Message::binary(packet.to_vec())).unwrap();
    }
    socket.send(Message::Ping(Default::default())).unwrap();
    while !socket.read().unwrap().is_pong() {}
}

#[test]
fn the_guest_gets_every_sample_that_is_said_while_it_records() {
    let (backend, mut card) = Card::start("");
    let mut first = connect(&backend).unwrap();
    say(&mut first, &[9; 4 * PERIOD_BYTES]);
    card.start_recording(&backend);
    let start = Instant::now();
    assert!(is_silent(&card.record(11)));
    assert!(start.elapsed().as_millis() >= 450, "the card sets no pace");

    let mut second = connect(&backend).unwrap();
    assert!(first.read().is_err());
    let voice: Vec<_> = (1..=12_000u16).flat_map(u16::to_le_bytes).collect();
    say(&mut second, &voice);
    let recorded = card.record(20);
    let samples = recorded.chunks(2).filter(|sample| !is_silent(sample));
    assert!(samples.flatten().eq(&voice));

    assert_eq!(card.ask(&[STOP, CAPTURE]), [OK]);
    backend.wait_for_status("/microphone_in_use", false);
    (0..3).for_each(|_| card.offer_period());
    assert_eq!(card.ask(&[RELEASE, CAPTURE]), [OK]);
    assert_eq!(card.0.rings[RXQ].replies_waiting(&card.0.ram), 3);
}

#[test]
fn nobody_speaks_on_a_view_only_server() {
    let (backend, _card) = Card::start("--view-only");
    assert!(connect(&backend).is_none());
}

fn check_page(engine: Engine) {
    let (backend, mut card) = Card::start("");
    let speakers = Speakers::start();
    let mut browser = Browser::with_microphone(engine, &speakers).visit(&backend.url());
    card.start_recording(&backend);
    browser.wait_for_text("It gets silence");
    browser.save_page("asked");
    assert!(is_silent(&card.record(10)));

    browser.click(".notice>.action");
    browser.wait_for_text("The guest hears you");
    browser.save_page("heard");
    eventually(|| {
        Audio::from_mono(&card.record(20)).normalised().has_tone([MICROPHONE_HERTZ; 2], 0.5)
    });

    browser.click("#microphone");
    browser.wait_for_element("body:not(.heard)");
    eventually(|| ensure(is_silent(&card.record(10)), || "it is still heard".into()));
    browser.click("#microphone");
    browser.wait_for_element("body.heard");
    assert_eq!(card.ask(&[STOP, CAPTURE]), [OK]);
    browser.wait_for_element("body:not(.heard) #microphone[aria-pressed=true]");
    let _other = connect(&backend);
    browser.wait_for_text("Another page has taken its place");
    browser.assert_no_errors();
}

#[test]
fn chromium_speaks_only_once_its_user_agrees() {
    check_page(Engine::Chromium);
}

#[test]
fn firefox_speaks_only_once_its_user_agrees() {
    check_page(Engine::Firefox);
}
