//! Giving one viewer the guest's sound, through QEMU's audio extension.

use std::io;

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Async, FixedAsync, Resampler, SincInterpolationParameters, WindowFunction};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};
use virtgpud_ipc::device::Samples;
use virtgpud_rfb::SoundFormat;

use super::controls::Subscriptions;
use super::{Server, send, wire};
use crate::sound::{Listener, PACKET_PAIRS, Pair, TRAILING_SILENCE};

const FILTER_TAPS: usize = 64;
/// This silence before a sound is the viewer's reserve against a late period.
const LEAD: [Pair; 2 * PACKET_PAIRS] = [[0; 2]; _];

struct Converter {
    format: SoundFormat,
    resampler: Option<Async<f32>>,
    /// Less than the resampler takes at once.
    rest: Vec<f32>,
}

impl Converter {
    fn new(format: SoundFormat) -> io::Result<Self> {
        let ratio = f64::from(format.rate) / f64::from(Samples::RATE);
        let filter = SincInterpolationParameters::new(FILTER_TAPS, WindowFunction::Blackman2);
        let resampler = (format.rate != Samples::RATE)
            .then(|| Async::new_sinc(ratio, 1.0, &filter, PACKET_PAIRS, 2, FixedAsync::Input));
        Ok(Self {
            format,
            resampler: resampler.transpose().map_err(io::Error::other)?,
            rest: Vec::new(),
        })
    }

    fn convert(&mut self, samples: &[Pair]) -> io::Result<Vec<u8>> {
        let mut out = Vec::new();
        let Some(resampler) = &mut self.resampler else {
            samples.iter().for_each(|&pair| self.format.put(pair, &mut out));
            return Ok(out);
        };
        self.rest.extend(samples.as_flattened().iter().copied().map(f32::from));
        let (whole, rest) = self.rest.as_chunks::<{ 2 * PACKET_PAIRS }>();
        for piece in whole {
            let piece = InterleavedSlice::new(piece, 2, PACKET_PAIRS).map_err(io::Error::other)?;
            let resampled = resampler.process(&piece, None).map_err(io::Error::other)?.take_data();
            for pair in resampled.as_chunks().0 {
                self.format.put(pair.map(|sample| sample.round() as i16), &mut out);
            }
        }
        self.rest = rest.to_vec();
        Ok(out)
    }
}

/// Returns at once if there is no sound card.
pub async fn run(
    server: &Server,
    mut subscriptions: watch::Receiver<Subscriptions>,
    out: &mpsc::Sender<Vec<u8>>,
) -> io::Result<()> {
    let Some(sound) = &server.guest.sound else { return Ok(()) };
    let mut has_begun = false;
    loop {
        let format = subscriptions.borrow().sound;
        let playing = async { Some(play(format?, sound.listen(), &mut has_begun, out).await) };
        tokio::select! {
            Some(Err(error)) = playing => return Err(error),
            _ = subscriptions.wait_for(|it| it.sound != format) => {}
        }
        if std::mem::take(&mut has_begun) {
            send(out, wire::SOUND_END.into()).await?;
        }
    }
}

/// Sends a packet at a time, when it is due. gtk-vnc has room for 70 ms and writes every 50 ms, so whole
/// periods would have it overflow, wait, and then run dry.
async fn play(
    format: SoundFormat,
    mut listener: Listener,
    has_begun: &mut bool,
    out: &mpsc::Sender<Vec<u8>>,
) -> io::Result<()> {
    loop {
        let Some(mut samples) = listener.live().await else { continue };
        let (mut converter, mut due) = (Converter::new(format)?, Instant::now());
        let mut play = async |samples: &[Pair]| match converter.convert(samples)? {
            data if data.is_empty() => Ok(()),
            data => send(out, wire::sound(&data)).await,
        };
        send(out, wire::SOUND_BEGIN.into()).await?;
        *has_begun = true;
        play(&LEAD).await?;
        loop {
            due = due.max(Instant::now());
            for packet in samples.chunks(PACKET_PAIRS) {
                sleep_until(due).await;
                play(packet).await?;
                due += Samples::duration(packet.len());
            }
            let Some(next) = listener.live().await else { break };
            samples = next;
        }
        play(&TRAILING_SILENCE).await?;
        send(out, wire::SOUND_END.into()).await?;
        *has_begun = false;
    }
}
