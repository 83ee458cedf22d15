//! What the guest plays, for all in the console who listen. One who is slow misses some.

#[cfg_attr(not(feature = "opus"), path = "no_opus.rs")]
pub mod opus;

use std::io;
use std::sync::{Arc, Mutex};

use tokio::sync::broadcast;
use tokio::sync::broadcast::error::TryRecvError;
use tokio::time::{Instant, timeout_at};
use virtgpud_base::sync::lock;
use virtgpud_control::SoundStatus;
use virtgpud_ipc::Endpoint;
use virtgpud_ipc::device::Samples;

use super::Tasks;
use crate::limits::{MAX_SOUND_PERIODS, SILENCE_AFTER, SOUND_LAG};

/// A left and a right sample.
pub type Pair = [i16; 2];

/// The 10 ms that are encoded or resampled at once.
pub const PACKET_PAIRS: usize = Samples::RATE as usize / 100;
/// Enough to push out what an encoder or a resampler holds back.
pub const TRAILING_SILENCE: [Pair; 2 * PACKET_PAIRS] = [[0; 2]; _];

pub struct Sound {
    periods: broadcast::Sender<Period>,
    silent_from: Mutex<Instant>,
}

#[derive(Clone)]
pub struct Period {
    pub begins: Instant,
    pub samples: Arc<[Pair]>,
}

impl Period {
    /// Unless another has come by then.
    fn silent_from(&self) -> Instant {
        self.begins + Samples::duration(self.samples.len()) + SILENCE_AFTER
    }
}

impl Sound {
    pub fn connect(channel: Endpoint<(), Samples>, tasks: &mut Tasks) -> io::Result<Arc<Self>> {
        let (periods, silent_from) =
            (broadcast::Sender::new(MAX_SOUND_PERIODS), Instant::now().into());
        let (sound, (_, mut device)) =
            (Arc::new(Self { periods, silent_from }), channel.split_async()?);
        let played = sound.clone();
        tasks.spawn(async move {
            loop {
                let Samples(samples) = device.receive().await?;
                let period = Period { begins: Instant::now(), samples: samples.into() };
                *lock(&played.silent_from) = period.silent_from();
                let _ = played.periods.send(period);
            }
        });
        Ok(sound)
    }

    pub fn status(&self) -> SoundStatus {
        if Instant::now() < *lock(&self.silent_from) {
            SoundStatus::Playing
        } else {
            SoundStatus::Silent
        }
    }

    pub fn listen(&self) -> Listener {
        Listener { periods: self.periods.subscribe(), silent_from: None }
    }
}

pub struct Listener {
    periods: broadcast::Receiver<Period>,
    /// `None` during silence.
    silent_from: Option<Instant>,
}

impl Listener {
    /// The next period of those that have come.
    pub fn waiting(&mut self) -> Option<Period> {
        loop {
            match self.periods.try_recv() {
                Err(TryRecvError::Lagged(_)) => {}
                outcome => return outcome.ok(),
            }
        }
    }

    /// What there is to be heard now, or `None` once, when the sound has stopped.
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
            self.silent_from = periods.last().map(Period::silent_from).or(self.silent_from);
            let fresh = periods.iter().filter(|period| period.begins.elapsed() < SOUND_LAG);
            let samples: Vec<_> = fresh.flat_map(|period| period.samples.iter().copied()).collect();
            if !samples.is_empty() {
                return Some(samples);
            }
        }
    }
}
