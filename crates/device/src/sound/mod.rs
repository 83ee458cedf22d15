//! A virtio sound card (virtio 1.3, section 5.14) with a stereo stream for playback, and a mono one for capture.
//!
//! No hardware sets the pace, so a timer does, whether or not anyone listens. A period is taken from
//! the ring when it begins to play, and handed back in the same step. So nothing is held over a pause,
//! and Linux before 6.7, which queues periods before it has filled them, gets to fill them.
//! A period of capture is filled with what a viewer has said by then, or with silence.

mod voice;

use std::io;
use std::sync::{Arc, Mutex};

use futures_util::future::OptionFuture;
use tokio::time::{Instant, sleep_until};
use virtgpud_base::sync::lock;
use virtgpud_ipc::device::{Samples, SoundEvent, Voice};
use virtgpud_ipc::limits::MAX_SOUND_PERIOD_BYTES;
use virtgpud_ipc::{AsyncSender, Endpoint};
use virtgpud_saved as saved;
use virtio_bindings::virtio_ids::VIRTIO_ID_SOUND;

use self::voice::VoiceBuffer;
use crate::limits::{COMMAND_BATCH, SOUND_CATCH_UP};
use crate::virtio::{Chain, QueueSet, Ring, VirtioDevice, Virtqueue, config_range};

// The specification's numbers, by the names that it gives them after `VIRTIO_SND_`.
pub const R_PCM_INFO: u32 = 0x100;
const R_PCM_SET_PARAMS: u32 = 0x101;
const R_PCM_PREPARE: u32 = 0x102;
pub const R_PCM_RELEASE: u32 = 0x103;
const R_PCM_START: u32 = 0x104;
const R_PCM_STOP: u32 = 0x105;
pub const R_CHMAP_INFO: u32 = 0x200;

pub const S_OK: u32 = 0x8000;
const S_BAD_MSG: u32 = 0x8001;
const S_NOT_SUPP: u32 = 0x8002;

const D_OUTPUT: u8 = 0;
const D_INPUT: u8 = 1;
const PCM_FMT_S16: u8 = 5;
const PCM_RATE_48000: u8 = 7;
const CHMAP_MONO: u8 = 2;
const CHMAP_FL: u8 = 3;
const CHMAP_FR: u8 = 4;

// The ids of the streams.
const PLAYBACK: u32 = 0;
const CAPTURE: u32 = 1;
/// How many channels each stream has.
const CHANNELS: [u8; 2] = [2, 1];

/// `virtio_snd_config`: no jacks, two streams, and a map of channels for each.
const CONFIG: [u32; 3] = [0, 2, 2];

/// Each stream's `virtio_snd_pcm_info`.
const PCM_INFO: [[u32; 8]; 2] = [pcm_info(D_OUTPUT, CHANNELS[0]), pcm_info(D_INPUT, CHANNELS[1])];

const fn pcm_info(direction: u8, channels: u8) -> [u32; 8] {
    [
        0,                                                      // hda_fn_nid
        0,                                                      // features
        1 << PCM_FMT_S16,                                       // formats, low word
        0,                                                      // formats, high word
        1 << PCM_RATE_48000,                                    // rates, low word
        0,                                                      // rates, high word
        u32::from_le_bytes([direction, channels, channels, 0]), // direction, channels_min, channels_max
        0,                                                      // padding
    ]
}

/// Each stream's `virtio_snd_chmap_info`: `hda_fn_nid`, the direction, the number of channels, and
/// room for 18 positions.
const CHMAP_INFO: [[u32; 6]; 2] = [
    [0, u32::from_le_bytes([D_OUTPUT, CHANNELS[0], CHMAP_FL, CHMAP_FR]), 0, 0, 0, 0],
    [0, u32::from_le_bytes([D_INPUT, CHANNELS[1], CHMAP_MONO, 0]), 0, 0, 0, 0],
];

/// The size of the longest control request, `virtio_snd_pcm_set_params`.
const MAX_REQUEST_BYTES: usize = 24;
/// The size of `virtio_snd_pcm_xfer`, which begins each period and holds the id of its stream.
const XFER_HEADER_BYTES: usize = 4;
/// The size of `virtio_snd_pcm_status`, which ends the answer to each period.
const STATUS_BYTES: usize = 8;
/// One sample of each channel of playback.
const FRAME_BYTES: usize = size_of::<[i16; 2]>();
/// `controlq`, `eventq`, `txq` and `rxq`. We send no events.
const NUM_QUEUES: usize = 4;

/// The sound card.
#[derive(Default)]
pub struct VirtioSound {
    queues: QueueSet<NUM_QUEUES>,
    state: Mutex<State>,
    console: Mutex<Option<Console>>,
}

#[derive(Default)]
struct State {
    /// The run of the driver that this state belongs to.
    epoch: Option<u64>,
    playback: Stream,
    capture: Stream,
    /// What a viewer has said since the capture started, and the guest has not taken yet.
    voice: VoiceBuffer,
}

struct Stream {
    is_started: bool,
    /// When the last period that was taken is over.
    period_end: Instant,
}

struct Console {
    sender: AsyncSender<SoundEvent>,
    /// Whether the guest is recording, as far as the console has been told.
    is_recording: bool,
}

impl Default for Stream {
    fn default() -> Self {
        Self { is_started: false, period_end: Instant::now() }
    }
}

impl VirtioDevice for VirtioSound {
    fn name(&self) -> &'static str {
        "sound card"
    }

    fn device_id(&self) -> u32 {
        VIRTIO_ID_SOUND
    }

    fn num_queues(&self) -> usize {
        NUM_QUEUES
    }

    fn read_config(&self, offset: u32, size: u32) -> Vec<u8> {
        config_range(bytemuck::cast_slice(&CONFIG), offset, size)
    }

    fn activate(&self, rings: &[Arc<dyn Ring>]) {
        self.queues.activate(rings);
    }

    fn wake(&self) {
        self.queues.wake();
    }

    fn save(&self) -> saved::Device {
        let State { playback, capture, .. } = &*lock(&self.state);
        saved::Device::Sound { is_playing: playback.is_started, is_recording: capture.is_started }
    }

    fn restore(&self, saved: &saved::Device) -> Option<()> {
        let &saved::Device::Sound { is_playing, is_recording } = saved else { return None };
        let mut state = State { epoch: self.queues.epoch(), ..State::default() };
        state.playback.is_started = is_playing;
        state.capture.is_started = is_recording;
        *lock(&self.state) = state;
        Some(())
    }

    fn vmm_disconnected(&self) {
        self.queues.deactivate();
        self.wake();
    }
}

impl VirtioSound {
    /// Serves a console until it has gone, or has broken the protocol.
    pub async fn serve_console(&self, channel: Endpoint<SoundEvent, Voice>) -> io::Result<()> {
        let (sender, mut receiver) = channel.split_async()?;
        *lock(&self.console) = Some(Console { sender, is_recording: false });
        self.wake();
        loop {
            let Voice(samples) = receiver.receive().await?;
            let mut state = lock(&self.state);
            if state.capture.is_started {
                state.voice.add(&samples);
            }
        }
    }

    /// The device's task, which plays and records forever.
    pub async fn run(self: Arc<Self>) {
        loop {
            let next_period = self.serve(&mut lock(&self.state));
            self.announce_recording();
            tokio::select! {
                () = self.queues.woken() => {}
                Some(()) = OptionFuture::from(next_period.map(sleep_until)) => {}
            }
            // A guest that keeps kicking must not keep the other tasks waiting.
            tokio::task::yield_now().await;
        }
    }

    /// Does one round of work on the queues. Returns when the next period is due, if any is under way.
    fn serve(&self, state: &mut State) -> Option<Instant> {
        let mut queues = self.queues.lock();
        let epoch = queues.as_ref().map(|[controlq, ..]| controlq.epoch());
        if state.epoch != epoch {
            *state = State { epoch, ..State::default() };
        }
        let [controlq, _, txq, rxq] = queues.as_mut()?;

        self.serve_control(state, controlq, txq, rxq);
        let State { playback, capture, voice, .. } = state;
        let ends = [
            playback.advance(|| self.play_period(txq)),
            capture.advance(|| fill_period(rxq, voice)),
        ];
        [txq, rxq, controlq].into_iter().for_each(Virtqueue::notify);
        ends.into_iter().flatten().min()
    }

    /// Answers one batch of control requests.
    fn serve_control(
        &self,
        state: &mut State,
        controlq: &mut Virtqueue,
        txq: &mut Virtqueue,
        rxq: &mut Virtqueue,
    ) {
        for _ in 0..COMMAND_BATCH {
            let Some(next) = controlq.peek(MAX_REQUEST_BYTES) else { return };
            // Before the reply to a release, the guest gets back the periods whose time will never come.
            let releases = |id| next == bytemuck::cast_slice::<_, u8>(&[R_PCM_RELEASE, id]);
            if releases(PLAYBACK) {
                for _ in 0..txq.waiting() {
                    txq.exchange(&pcm_status(S_OK, 0), 0);
                }
            } else if releases(CAPTURE) {
                for _ in 0..rxq.waiting() {
                    fill_period(rxq, &mut VoiceBuffer::default());
                }
            }
            controlq.answer(MAX_REQUEST_BYTES, |request| state.handle(request));
        }
        // More may be waiting.
        self.wake();
    }

    /// Begins to play the next period, if there is one. Returns how many frames it has.
    fn play_period(&self, txq: &mut Virtqueue) -> Option<usize> {
        let mut samples = Vec::new();
        txq.answer(XFER_HEADER_BYTES + MAX_SOUND_PERIOD_BYTES, |period| {
            let data = match period.bytes.strip_prefix(&PLAYBACK.to_le_bytes()) {
                Some(data) if period.intact => data,
                _ => return pcm_status(S_BAD_MSG, 0),
            };
            let (frames, _) = data.as_chunks::<FRAME_BYTES>();
            samples = frames.iter().copied().map(bytemuck::cast).collect();
            pcm_status(S_OK, data.len() as u32)
        })?;
        let frames = samples.len();
        // A console that is behind misses this period.
        if frames > 0
            && let Some(Console { sender, .. }) = &*lock(&self.console)
            && sender.is_flushed()
        {
            sender.post(&SoundEvent::Played(Samples(samples)));
        }
        Some(frames)
    }

    /// Tells the console if the guest has started or stopped recording. One that is behind hears of it in a later round.
    fn announce_recording(&self) {
        let is_recording = lock(&self.state).capture.is_started;
        if let Some(console) = &mut *lock(&self.console)
            && console.is_recording != is_recording
            && (console.sender.is_flushed() || !is_recording)
        {
            console.is_recording = is_recording;
            console.sender.post(&SoundEvent::Recording(is_recording));
        }
    }
}

/// Fills the next period of capture from `voice`, if there is one. Returns how many samples it has.
fn fill_period(rxq: &mut Virtqueue, voice: &mut VoiceBuffer) -> Option<usize> {
    let mut count = 0;
    rxq.answer(XFER_HEADER_BYTES, |period| {
        let room = period.reply.capacity().saturating_sub(STATUS_BYTES);
        if room > MAX_SOUND_PERIOD_BYTES {
            return Vec::new();
        }
        let is_valid = period.intact && period.bytes == CAPTURE.to_le_bytes();
        count = if is_valid { room / size_of::<i16>() } else { 0 };
        let mut reply: Vec<_> = voice.take(count).into_iter().flat_map(i16::to_le_bytes).collect();
        reply.resize(room, 0);
        reply.extend(pcm_status(if is_valid { S_OK } else { S_BAD_MSG }, 0));
        reply
    })?;
    Some(count)
}

impl Stream {
    /// Has `take_period` take one if it is due, and give its frames. Returns when the period that is under way ends.
    fn advance(&mut self, take_period: impl FnOnce() -> Option<usize>) -> Option<Instant> {
        let now = Instant::now();
        if self.is_started && self.period_end <= now {
            let is_too_late = self.period_end + SOUND_CATCH_UP < now;
            let period_start = if is_too_late { now } else { self.period_end };
            self.period_end = period_start + Samples::duration(take_period()?);
        }
        self.is_started.then_some(self.period_end)
    }
}

impl State {
    /// Carries out a control request, and returns its reply.
    fn handle(&mut self, request: &Chain) -> Vec<u8> {
        let (fields, _) = request.bytes.as_chunks();
        let fields: Vec<_> = fields.iter().copied().map(u32::from_le_bytes).collect();
        let status = match fields[..] {
            _ if !request.intact => S_BAD_MSG,
            [R_PCM_INFO, first, count, size] => {
                return info(&PCM_INFO, [first, count, size], request);
            }
            [R_CHMAP_INFO, first, count, size] => {
                return info(&CHMAP_INFO, [first, count, size], request);
            }
            [R_PCM_SET_PARAMS, id @ (PLAYBACK | CAPTURE), _, period_bytes, features, encoding] => {
                let [channels, format, rate, _padding] = encoding.to_le_bytes();
                let is_supported = period_bytes as usize <= MAX_SOUND_PERIOD_BYTES
                    && features == 0
                    && (channels, format, rate)
                        == (CHANNELS[id as usize], PCM_FMT_S16, PCM_RATE_48000);
                if is_supported { S_OK } else { S_NOT_SUPP }
            }
            [code @ R_PCM_PREPARE..=R_PCM_STOP, id @ (PLAYBACK | CAPTURE)] => {
                if id == CAPTURE {
                    self.voice = VoiceBuffer::default();
                }
                let stream = if id == CAPTURE { &mut self.capture } else { &mut self.playback };
                stream.is_started = code == R_PCM_START;
                stream.period_end = stream.period_end.max(Instant::now());
                S_OK
            }
            [] | [R_PCM_INFO..=R_PCM_STOP | R_CHMAP_INFO, ..] => S_BAD_MSG,
            _ => S_NOT_SUPP,
        };
        status.to_le_bytes().into()
    }
}

/// The reply to a query for `count` of the `items`, from the `first` on. Each is cut or padded to the `size` that
/// the driver knows it to have.
fn info<const N: usize>(
    items: &[[u32; N]],
    [first, count, size]: [u32; 3],
    request: &Chain,
) -> Vec<u8> {
    let Some(items) = items.get(first as usize..first as usize + count as usize) else {
        return S_BAD_MSG.to_le_bytes().into();
    };
    let size = size.min(request.reply.capacity() as u32);
    let items = items.iter().flat_map(|item| config_range(bytemuck::cast_slice(item), 0, size));
    S_OK.to_le_bytes().into_iter().chain(items).collect()
}

/// The `virtio_snd_pcm_status` that answers a period. `latency_bytes` have yet to be heard.
fn pcm_status(status: u32, latency_bytes: u32) -> [u8; STATUS_BYTES] {
    bytemuck::cast([status, latency_bytes])
}
