//! A virtio sound card (virtio 1.3, section 5.14) with one stream for playback.
//!
//! No hardware sets the pace, so a timer does, whether or not anyone listens. A period is taken from
//! the ring when it begins to play, and handed back in the same step. So nothing is held over a pause,
//! and Linux before 6.7, which queues periods before it has filled them, gets to fill them.

use std::sync::{Arc, Mutex};

use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use virtgpud_base::sync::lock;
use virtgpud_ipc::AsyncSender;
use virtgpud_ipc::device::Samples;
use virtgpud_ipc::limits::MAX_SOUND_PERIOD_BYTES;

use crate::limits::{COMMAND_BATCH, SOUND_CATCH_UP};
use crate::virtio::{Chain, Ring, Virtqueue, config_range};

const R_PCM_INFO: u32 = 0x100;
const R_PCM_SET_PARAMS: u32 = 0x101;
const R_PCM_PREPARE: u32 = 0x102;
const R_PCM_RELEASE: u32 = 0x103;
const R_PCM_START: u32 = 0x104;
const R_PCM_STOP: u32 = 0x105;
const R_CHMAP_INFO: u32 = 0x200;

const S_OK: u32 = 0x8000;
const S_BAD_MSG: u32 = 0x8001;
const S_NOT_SUPP: u32 = 0x8002;

const CHANNELS: u32 = 2;
const PCM_FMT_S16: u32 = 5;
const PCM_RATE_48000: u32 = 7;
const CHMAP_FL: u32 = 3;
const CHMAP_FR: u32 = 4;
/// No jacks, one stream, and its map of channels.
const CONFIG: [u32; 3] = [0, 1, 1];
/// `virtio_snd_pcm_info` and `virtio_snd_chmap_info` of an output.
const PCM_INFO: [u32; 8] =
    [0, 0, 1 << PCM_FMT_S16, 0, 1 << PCM_RATE_48000, 0, CHANNELS << 8 | CHANNELS << 16, 0];
const CHMAP_INFO: [u32; 6] = [0, CHANNELS << 8 | CHMAP_FL << 16 | CHMAP_FR << 24, 0, 0, 0, 0];
const REQUEST_BYTES: usize = 24;

#[derive(Default)]
pub struct VirtioSound {
    /// Control, events, playback and capture.
    queues: Mutex<Option<[Virtqueue; 4]>>,
    console: Mutex<Option<AsyncSender<Samples>>>,
    woken: Notify,
}

struct Stream {
    epoch: Option<u64>,
    is_started: bool,
    /// When the last period ends.
    ends: Instant,
}

impl VirtioSound {
    pub fn read_config(&self, offset: u32, size: u32) -> Vec<u8> {
        config_range(bytemuck::cast_slice(&CONFIG), offset, size)
    }

    pub fn set_rings(&self, rings: Option<[Arc<dyn Ring>; 4]>) {
        *lock(&self.queues) = rings.map(|rings| rings.map(Virtqueue::new));
        self.wake();
    }

    pub fn set_console(&self, console: AsyncSender<Samples>) {
        *lock(&self.console) = Some(console);
    }

    pub fn wake(&self) {
        self.woken.notify_one();
    }

    /// Plays forever.
    pub async fn run(self: Arc<Self>) {
        let mut stream = Stream { epoch: None, is_started: false, ends: Instant::now() };
        loop {
            let is_playing = self.serve(&mut stream);
            tokio::select! {
                () = self.woken.notified() => {}
                () = sleep_until(stream.ends), if is_playing => {}
            }
            // A guest that keeps kicking must not keep the other tasks waiting.
            tokio::task::yield_now().await;
        }
    }

    /// Returns whether a period is playing.
    fn serve(&self, stream: &mut Stream) -> bool {
        let mut queues = lock(&self.queues);
        let epoch = queues.as_ref().map(|[control, ..]| control.epoch());
        if stream.epoch != epoch {
            stream.epoch = epoch;
            stream.is_started = false;
        }
        let Some([control, _, playback, _]) = &mut *queues else { return false };

        let mut answer = || control.answer(REQUEST_BYTES, |request| stream.obey(request, playback));
        if (0..COMMAND_BATCH).all(|_| answer().is_some()) {
            self.wake();
        }
        let is_playing =
            stream.is_started && (Instant::now() < stream.ends || self.play(stream, playback));
        playback.notify();
        control.notify();
        is_playing
    }

    /// Begins the next period, and returns whether there was one.
    fn play(&self, stream: &mut Stream, playback: &mut Virtqueue) -> bool {
        let mut samples = Vec::new();
        // A period begins with four bytes for the id of its stream, which must be 0.
        let taken = playback.answer(4 + MAX_SOUND_PERIOD_BYTES, |period| {
            let Some(([0, 0, 0, 0], data)) =
                period.bytes.split_first_chunk().filter(|_| period.intact)
            else {
                return words(&[S_BAD_MSG, 0]);
            };
            samples = data.as_chunks::<4>().0.iter().copied().map(bytemuck::cast).collect();
            // The second word tells the guest how much is yet to be heard.
            words(&[S_OK, data.len() as u32])
        });
        let now = Instant::now();
        let begins = if stream.ends + SOUND_CATCH_UP < now { now } else { stream.ends };
        stream.ends = begins + Samples::duration(samples.len());
        // A console that is behind misses it.
        if let Some(console) =
            lock(&self.console).as_ref().filter(|it| it.is_flushed() && !samples.is_empty())
        {
            console.post(&Samples(samples));
        }
        taken.is_some()
    }
}

impl Stream {
    fn obey(&mut self, request: &Chain, playback: &mut Virtqueue) -> Vec<u8> {
        const FORMAT: u32 = CHANNELS | PCM_FMT_S16 << 8 | PCM_RATE_48000 << 16;
        let fields: Vec<_> =
            request.bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        let status = match fields[..] {
            _ if !request.intact => S_BAD_MSG,
            [R_PCM_INFO, 0, 1, size] => return item(&PCM_INFO, size, request),
            [R_CHMAP_INFO, 0, 1, size] => return item(&CHMAP_INFO, size, request),
            [R_PCM_SET_PARAMS, 0, _, period, features, format] => {
                let fits = period as usize <= MAX_SOUND_PERIOD_BYTES;
                if fits && features == 0 && format & 0xff_ffff == FORMAT {
                    S_OK
                } else {
                    S_NOT_SUPP
                }
            }
            [code @ (R_PCM_PREPARE | R_PCM_RELEASE | R_PCM_START | R_PCM_STOP), 0] => {
                self.is_started = code == R_PCM_START;
                self.ends = self.ends.max(Instant::now());
                // The guest gets back what will never be played.
                if code == R_PCM_RELEASE {
                    for _ in 0..playback.waiting() {
                        playback.exchange(&words(&[S_OK, 0]), 0);
                    }
                }
                S_OK
            }
            [] | [R_PCM_INFO..=R_PCM_STOP | R_CHMAP_INFO, ..] => S_BAD_MSG,
            _ => S_NOT_SUPP,
        };
        words(&[status])
    }
}

/// The driver says what size it knows the structure to have.
fn item(fields: &[u32], size: u32, request: &Chain) -> Vec<u8> {
    let size = size.min(request.reply.capacity() as u32);
    [words(&[S_OK]), config_range(&words(fields), 0, size)].concat()
}

fn words(values: &[u32]) -> Vec<u8> {
    bytemuck::cast_slice(values).to_vec()
}
