//! The sound that the guest plays, broadcast to viewers and recordings. A slow listener misses some.
//! The other direction is the `microphone`.

mod microphone;
#[cfg_attr(not(feature = "opus"), path = "no_opus.rs")]
pub mod opus;

use std::io;
use std::sync::{Arc, Mutex};

use tokio::sync::broadcast::error::TryRecvError;
use tokio::sync::{broadcast, watch};
use tokio::time::{Instant, timeout_at};
use virtgpud_base::sync::lock;
use virtgpud_control::SoundStatus;
use virtgpud_ipc::Endpoint;
use virtgpud_ipc::device::{Samples, SoundEvent, Voice};

pub use self::microphone::{Microphone, Speaker};
use crate::limits::{MAX_SOUND_PERIODS, SILENCE_AFTER, SOUND_LAG};
use crate::tasks::Tasks;

/// A left and a right sample.
pub type Pair = [i16; 2];

/// The number of sample pairs in a packet: the 10 ms that are encoded or resampled at once.
pub const PACKET_PAIRS: usize = Samples::RATE as usize / 100;
/// Enough silence to push out the samples that an encoder or a resampler holds back.
pub const TRAILING_SILENCE: [Pair; 2 * PACKET_PAIRS] = [[0; 2]; _];

/// The guest's sound card.
pub struct Sound {
    periods: broadcast::Sender<Period>,
    /// When the card counts as silent, unless more sound comes.
    silent_from: Mutex<Instant>,
    /// Whether a program in the guest is recording.
    is_recording: watch::Sender<bool>,
}

/// One buffer of sound, as the guest has handed it to the card.
#[derive(Clone)]
pub struct Period {
    /// When it reached the console.
    pub begins: Instant,
    pub samples: Arc<[Pair]>,
}

impl Period {
    /// When the guest counts as having stopped, unless another period has come by then.
    fn silent_from(&self) -> Instant {
        self.begins + Samples::duration(self.samples.len()) + SILENCE_AFTER
    }
}

impl Sound {
    /// Starts receiving sound from the device. The microphone comes apart, since listeners have no right to it.
    pub fn connect(
        channel: Endpoint<Voice, SoundEvent>,
        tasks: &mut Tasks,
    ) -> io::Result<(Arc<Self>, Arc<Microphone>)> {
        let (to_device, mut device) = channel.split_async()?;
        let sound = Arc::new(Self {
            periods: broadcast::Sender::new(MAX_SOUND_PERIODS),
            silent_from: Mutex::new(Instant::now()),
            is_recording: watch::Sender::default(),
        });
        let card = sound.clone();
        tasks.spawn(async move {
            loop {
                match device.receive().await? {
                    SoundEvent::Played(samples) => card.broadcast(samples),
                    SoundEvent::Recording(is_on) => _ = card.is_recording.send_replace(is_on),
                }
            }
        });
        let microphone = Microphone::new(to_device, sound.recording());
        Ok((sound, microphone))
    }

    fn broadcast(&self, Samples(samples): Samples) {
        let period = Period { begins: Instant::now(), samples: samples.into() };
        *lock(&self.silent_from) = period.silent_from();
        let _ = self.periods.send(period);
    }

    /// Follows whether a program in the guest is recording.
    pub fn recording(&self) -> watch::Receiver<bool> {
        self.is_recording.subscribe()
    }

    /// Whether the guest is playing just now.
    pub fn status(&self) -> SoundStatus {
        if Instant::now() < *lock(&self.silent_from) {
            SoundStatus::Playing
        } else {
            SoundStatus::Silent
        }
    }

    /// A listener that gets every period from now on.
    pub fn listen(&self) -> Listener {
        Listener { periods: self.periods.subscribe(), silent_from: None }
    }
}

/// One consumer's position in the sound.
pub struct Listener {
    periods: broadcast::Receiver<Period>,
    /// When the sound counts as stopped, unless more comes. `None` during silence.
    silent_from: Option<Instant>,
}

impl Listener {
    /// The next period, if one has already come.
    pub fn waiting(&mut self) -> Option<Period> {
        loop {
            match self.periods.try_recv() {
                Err(TryRecvError::Lagged(_)) => {}
                outcome => return outcome.ok(),
            }
        }
    }

    /// Waits for sound, and returns all that has come and is not too old to play. When the sound
    /// stops, it returns `None` once.
    pub async fn live(&mut self) -> Option<Vec<Pair>> {
        loop {
            let first = match self.silent_from {
                None => self.periods.recv().await,
                Some(deadline) => match timeout_at(deadline, self.periods.recv()).await {
                    Ok(outcome) => outcome,
                    Err(_) => {
                        self.silent_from = None;
                        return None;
                    }
                },
            };
            let periods: Vec<_> =
                first.into_iter().chain(std::iter::from_fn(|| self.waiting())).collect();
            if let Some(last) = periods.last() {
                self.silent_from = Some(last.silent_from());
            }
            let fresh = periods.iter().filter(|period| period.begins.elapsed() < SOUND_LAG);
            let samples: Vec<_> = fresh.flat_map(|period| period.samples.iter().copied()).collect();
            if !samples.is_empty() {
                return Some(samples);
            }
        }
    }
}
