//! Giving one viewer the guest's sound, through QEMU's audio extension.

use std::io;

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Async, FixedAsync, Resampler, SincInterpolationParameters, WindowFunction};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use virtgpud_ipc::device::Samples;
use virtgpud_rfb::SoundFormat;
use virtgpud_rfb::server::Message;

use super::channels::{Outbox, Subscriptions};
use crate::session::View;
use crate::sound::{Listener, PACKET_PAIRS, Pair, TRAILING_SILENCE};

const CHANNELS: usize = 2;
const FILTER_TAPS: usize = 64;
/// The silence before a sound, which is the viewer's reserve against a late period.
const LEADING_SILENCE: [Pair; 2 * PACKET_PAIRS] = [[0; CHANNELS]; _];

/// Plays the guest's sound whenever the viewer has it turned on. Returns at once if there is no
/// sound card.
pub async fn run(
    view: &View,
    mut subscriptions: watch::Receiver<Subscriptions>,
    outbox: &Outbox,
) -> io::Result<()> {
    let Some(sound) = view.sound() else { return Ok(()) };
    let mut has_begun = false;
    loop {
        let format = subscriptions.borrow().sound;
        let playing = async {
            match format {
                Some(format) => play(format, sound.listen(), &mut has_begun, outbox).await,
                None => Ok(()),
            }
        };
        tokio::select! {
            Err(error) = playing => return Err(error),
            _ = subscriptions.wait_for(|wanted| wanted.sound != format) => {}
        }
        if std::mem::take(&mut has_begun) {
            outbox.send(Message::SoundEnd.encode()).await?;
        }
    }
}

/// Sends each sound that the guest plays, between a begin and an end message. `has_begun` tells the
/// caller whether the end message is owed if it cancels this.
///
/// Each packet goes when it is due. gtk-vnc has room for 70 ms and writes every 50 ms, so whole
/// periods would have it overflow, wait, and then run dry.
async fn play(
    format: SoundFormat,
    mut listener: Listener,
    has_begun: &mut bool,
    outbox: &Outbox,
) -> io::Result<()> {
    loop {
        let Some(mut samples) = listener.live().await else { continue };
        let mut converter = Converter::new(format)?;
        let mut due = Instant::now();
        outbox.send(Message::SoundBegin.encode()).await?;
        *has_begun = true;
        send_samples(&LEADING_SILENCE, &mut converter, outbox).await?;
        loop {
            due = due.max(Instant::now());
            for packet in samples.chunks(PACKET_PAIRS) {
                sleep_until(due).await;
                send_samples(packet, &mut converter, outbox).await?;
                due += Samples::duration(packet.len());
            }
            let Some(next) = listener.live().await else { break };
            samples = next;
        }
        send_samples(&TRAILING_SILENCE, &mut converter, outbox).await?;
        outbox.send(Message::SoundEnd.encode()).await?;
        *has_begun = false;
    }
}

async fn send_samples(
    samples: &[Pair],
    converter: &mut Converter,
    outbox: &Outbox,
) -> io::Result<()> {
    let data = converter.convert(samples)?;
    if !data.is_empty() {
        outbox.send(Message::Sound(&data).encode()).await?;
    }
    Ok(())
}

/// Converts the guest's samples to a viewer's rate and format.
struct Converter {
    format: SoundFormat,
    /// `None` if the viewer wants the guest's rate.
    resampler: Option<Async<f32>>,
    /// The samples that are left over, because the resampler takes only whole packets.
    pending: Vec<f32>,
}

impl Converter {
    fn new(format: SoundFormat) -> io::Result<Self> {
        let resampler = if format.rate == Samples::RATE {
            None
        } else {
            let ratio = f64::from(format.rate) / f64::from(Samples::RATE);
            let filter = SincInterpolationParameters::new(FILTER_TAPS, WindowFunction::Blackman2);
            let resampler =
                Async::new_sinc(ratio, 1.0, &filter, PACKET_PAIRS, CHANNELS, FixedAsync::Input);
            Some(resampler.map_err(io::Error::other)?)
        };
        Ok(Self { format, resampler, pending: Vec::new() })
    }

    /// Returns the bytes that are ready for the viewer, which may be none.
    fn convert(&mut self, samples: &[Pair]) -> io::Result<Vec<u8>> {
        let mut out = Vec::new();
        let Some(resampler) = &mut self.resampler else {
            for &pair in samples {
                self.format.put(pair, &mut out);
            }
            return Ok(out);
        };
        self.pending.extend(samples.as_flattened().iter().copied().map(f32::from));
        let (packets, rest) = self.pending.as_chunks::<{ CHANNELS * PACKET_PAIRS }>();
        for packet in packets {
            let packet =
                InterleavedSlice::new(packet, CHANNELS, PACKET_PAIRS).map_err(io::Error::other)?;
            let resampled = resampler.process(&packet, None).map_err(io::Error::other)?.take_data();
            for pair in resampled.as_chunks().0 {
                self.format.put(pair.map(|sample| sample.round() as i16), &mut out);
            }
        }
        self.pending = rest.to_vec();
        Ok(out)
    }
}
