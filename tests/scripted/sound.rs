//! The sound card, from a scripted driver to each kind of listener.

use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::process::Signal;

use crate::remote::SERVE;
use crate::rfb::{SOUND, Viewer};
use crate::support::{
    Audio, Backend, Browser, Engine, Process, Speakers, Xvfb, eventually, signal, wait_until,
};
use crate::vmm::{Flavour, Frontend, bytes_of, words_of};

const HERTZ: [f64; 2] = [440.0, 1000.0];
pub const SET_PARAMS: u32 = 0x101;
pub const PREPARE: u32 = 0x102;
pub const RELEASE: u32 = 0x103;
pub const START: u32 = 0x104;
pub const STOP: u32 = 0x105;
pub const OK: u32 = 0x8000;
const BAD_MESSAGE: u32 = 0x8001;
const NOT_SUPPORTED: u32 = 0x8002;
/// Two channels of 16 bits at 48 kHz.
const FORMAT: u32 = 2 | 5 << 8 | 7 << 16;
/// 1024 pairs, as PipeWire has it, which is no whole number of Opus packets.
const PERIOD_BYTES: usize = 4096;

pub struct Card(pub Frontend);

impl Card {
    pub fn start(options: &str) -> (Backend, Self) {
        let backend =
            Backend::start(&format!("{SERVE} --resolution 64x64 --sound-socket sound {options}"));
        let mut vmm = Frontend::with_rings(
            UnixStream::connect(backend.path("sound")).unwrap(),
            Flavour::Qemu,
            4,
        );
        vmm.start();
        (backend, Self(vmm))
    }

    pub fn ask(&mut self, request: &[u32]) -> Vec<u32> {
        self.0.rings[0].offer(&self.0.ram, &bytes_of(request), usize::MAX, 200);
        words_of(&self.0.rings[0].take(&self.0.ram))
    }

    fn queue(&mut self, stream: u32, period: &[u8]) {
        self.0.rings[2].offer(&self.0.ram, &[&bytes_of(&[stream]), period].concat(), 3000, 8);
    }

    fn played(&mut self) -> Vec<u32> {
        words_of(&self.0.rings[2].take(&self.0.ram))
    }

    /// All is queued ahead, so the test's own pace does not matter.
    fn begin(&mut self, audio: &Audio) -> usize {
        assert_eq!(self.ask(&[SET_PARAMS, 0, 1 << 20, PERIOD_BYTES as u32, 0, FORMAT]), [OK]);
        assert_eq!(self.ask(&[PREPARE, 0]), [OK]);
        let periods =
            audio.bytes().chunks(PERIOD_BYTES).map(|period| self.queue(0, period)).count();
        assert_eq!(self.ask(&[START, 0]), [OK]);
        periods
    }

    fn play(&mut self, audio: &Audio) {
        (0..self.begin(audio)).for_each(|_| assert_eq!(self.played()[0], OK));
        assert_eq!([self.ask(&[STOP, 0]), self.ask(&[RELEASE, 0])], [[OK]; 2]);
    }

    /// A real viewer says nothing when it is ready.
    fn play_until_heard(&mut self, speakers: &Speakers) {
        eventually(|| {
            self.play(&Audio::tone(HERTZ, 0.5));
            speakers.heard().has_tone(HERTZ, 1.0)
        });
    }
}

/// What a viewer gets from the start of a sound to its end.
fn listen(
    backend: &Backend,
    card: &mut Card,
    tone: &Audio,
    (format, channels, rate): (u8, u8, u32),
) -> Vec<u8> {
    let mut viewer = Viewer::connect(backend, &[SOUND]);
    viewer.notice(SOUND);
    viewer.send(&[&[255, 1, 0, 2, format, channels], &rate.to_be_bytes(), &[255, 1, 0, 0]]);
    viewer.synchronise();
    std::thread::scope(|scope| {
        scope.spawn(|| card.play(tone));
        assert_eq!(viewer.message(255), [1]);
        let messages = std::iter::repeat_with(|| viewer.message(255));
        messages
            .take_while(|message| message[0] == 2)
            .flat_map(|it| it.into_iter().skip(1))
            .collect()
    })
}

#[test]
fn the_card_describes_itself_and_refuses_what_it_cannot_do() {
    let (backend, mut card) = Card::start("");
    assert_eq!(words_of(&card.0.read_config(0, 16)), [0, 2, 2, 0]);
    assert_eq!(card.ask(&[0x100, 0, 1, 32]), [OK, 0, 0, 1 << 5, 0, 1 << 7, 0, 0x02_0200, 0]);
    assert_eq!(card.ask(&[0x100, 1, 1, 32]), [OK, 0, 0, 1 << 5, 0, 1 << 7, 0, 0x01_0101, 0]);
    assert_eq!(card.ask(&[0x200, 0, 2, 8]), [OK, 0, 0x0403_0200, 0, 0x02_0101]);
    assert_eq!(card.ask(&[0x100, 0, 1, u32::MAX]).len(), 50);
    for (request, status) in [
        (&[][..], BAD_MESSAGE),
        (&[0x100, 0, u32::MAX, 32], BAD_MESSAGE),
        (&[0x100, 1, 2, 32], BAD_MESSAGE),
        (&[START, 2], BAD_MESSAGE),
        (&[START; 99], BAD_MESSAGE),
        (&[SET_PARAMS, 0, 8192, 4096, 0, FORMAT + 1], NOT_SUPPORTED),
        (&[SET_PARAMS, 0, 8192, 4096, 1, FORMAT], NOT_SUPPORTED),
        (&[SET_PARAMS, 0, 8192, 1 << 30, 0, FORMAT], NOT_SUPPORTED),
        (&[1, 0, 1, 24], NOT_SUPPORTED),
    ] {
        assert_eq!(card.ask(request), [status], "{request:?}");
    }
    card.ask(&[START, 0]);
    for (stream, bytes, status) in
        [(1, 4, BAD_MESSAGE), (0, 300 << 10, BAD_MESSAGE), (0, 0, OK), (0, 7, OK)]
    {
        card.queue(stream, &vec![0; bytes]);
        assert_eq!(card.played()[0], status);
    }
    assert_eq!(backend.figure("/processes/console/failures"), 0);
}

#[test]
fn playback_goes_on_with_no_listener_and_with_a_stopped_console() {
    let (backend, mut card) = Card::start("");
    assert_eq!(backend.status()["sound"], "silent");
    card.begin(&Audio::tone(HERTZ, 5.0));
    backend.wait_for_status("/sound", "playing");
    // A pause loses no period, and a release hands back those that wait.
    card.0.stop();
    backend.wait_for_status("/sound", "silent");
    card.0.start();
    assert_eq!([card.ask(&[STOP, 0]), card.ask(&[RELEASE, 0])], [[OK]; 2]);
    assert_eq!(card.0.rings[2].replies_waiting(&card.0.ram), 235);
    card.0.reset();

    signal(backend.child("console"), Signal::STOP);
    let start = Instant::now();
    card.play(&Audio::tone(HERTZ, 2.0));
    assert!(start.elapsed().as_secs_f64() > 1.9, "the card sets no pace");
    signal(backend.child("console"), Signal::CONT);
}

#[test]
fn a_viewer_gets_every_sample_in_the_format_that_it_has_asked_for() {
    let ((backend, mut card), tone) = (Card::start("--view-only"), Audio::tone(HERTZ, 0.4));
    let with_lead = Audio { pairs: [&[[0; 2]; 960], &tone.pairs[..]].concat(), ..tone };
    let exact = listen(&backend, &mut card, &tone, (3, 2, 48_000));
    assert!(exact.starts_with(with_lead.bytes()));

    let resampled = Audio::from_bytes(44_100, &listen(&backend, &mut card, &tone, (3, 2, 44_100)));
    resampled.has_tone(HERTZ, 0.39).unwrap();
    assert_eq!(resampled.gaps(HERTZ[0]), 0);

    let mean = |pair: &[i16; 2]| (i32::from(pair[0]) + i32::from(pair[1])) / 2;
    let bytes: Vec<_> =
        with_lead.pairs.iter().map(|pair| ((mean(pair) >> 8) + 128) as u8).collect();
    assert!(listen(&backend, &mut card, &tone, (0, 1, 48_000)).starts_with(&bytes));
    let wide: Vec<_> =
        with_lead.pairs.iter().flat_map(|pair| (mean(pair) << 16).to_le_bytes()).collect();
    assert!(listen(&backend, &mut card, &tone, (5, 1, 48_000)).starts_with(&wide));

    for (format, channels, rate) in [(6, 2, 44_100u32), (3, 3, 44_100), (3, 2, 0), (3, 2, u32::MAX)]
    {
        let mut viewer = Viewer::connect(&backend, &[SOUND]);
        viewer.send(&[&[255, 1, 0, 2, format, channels], &rate.to_be_bytes()]);
        viewer.expect_close();
    }
}

#[test]
fn gvncviewer_plays_it() {
    let ((backend, mut card), speakers, screen) =
        (Card::start(""), Speakers::start(), Xvfb::start(200, 200));
    let _viewer = screen.gvncviewer(&backend, Some(&speakers));
    card.play_until_heard(&speakers);
}

#[test]
fn the_page_plays_it_with_opus_and_without_unless_it_is_muted() {
    let ((backend, mut card), speakers) = (Card::start(""), Speakers::start());
    let mut browser = Browser::listen(&backend.url(), &speakers);
    card.play_until_heard(&speakers);
    browser.save_page("sound");

    browser.run("await page.click('#sound'); await page.reload(); await page.waitForSelector('.connected #sound[aria-pressed=true]')");
    browser.click("h1");
    browser.save_page("muted");
    wait_until("the last sound is over", || {
        let is_over = speakers.heard().loud_part().is_empty();
        speakers.forget();
        is_over
    });
    card.play(&Audio::tone(HERTZ, 1.0));
    assert!(speakers.heard().loud_part().is_empty());

    let unmute = "const opened = page.waitForEvent('websocket'); await page.click('#sound');
                  return new URL((await opened).url()).searchParams.get('opus')";
    assert_eq!(browser.run(unmute), cfg!(feature = "opus").to_string());
    browser
        .run("await page.click('#sound'); await page.evaluate(() => delete window.AudioDecoder)");
    assert_eq!(browser.run(unmute), "false");
    card.play_until_heard(&speakers);
    browser.assert_no_errors();
}

#[test]
fn the_page_plays_it_in_firefox() {
    let ((backend, mut card), speakers) = (Card::start(""), Speakers::start());
    let mut browser = Browser::with_speakers(Engine::Firefox, &speakers).visit(&backend.url());
    browser.click("h1");
    card.play_until_heard(&speakers);
    browser.assert_no_errors();
}

#[test]
#[cfg_attr(not(all(feature = "h264", feature = "opus")), ignore = "built without H.264 or Opus")]
fn a_recording_has_it_as_a_track_with_silence_around_it() {
    let (backend, mut card) = Card::start("");
    let (path, length) = (backend.path("a.mp4"), || {
        std::fs::metadata(backend.path("a.mp4")).map_or(0, |it| it.len())
    });
    let wait_for_fragments = || {
        for _ in 0..3 {
            let earlier = length();
            wait_until("the recording grows", || length() > earlier);
        }
    };
    let mut recorder = Process::start(&mut backend.command(&["record", "a.mp4"]));
    wait_for_fragments();
    card.play(&Audio::tone(HERTZ, 1.0));
    wait_for_fragments();
    recorder.signal(Signal::INT);
    assert!(recorder.wait().success());

    let (audio, video) = (Audio::of_video(&path), crate::support::Video::read(&path));
    audio.has_tone(HERTZ, 0.95).unwrap();
    assert!((audio.seconds() - video.duration).abs() < 0.05);
    let loud = audio.loud_part();
    assert!(loud.start > 24_000 && loud.end + 24_000 < audio.pairs.len(), "{loud:?}");
}
