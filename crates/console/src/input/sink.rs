//! Passing the ports' reports to their sinks, one at a time, and following the sinks' state.

use std::io;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use virtgpud_base::sync::lock;
use virtgpud_ipc::input::{Report, SinkState};
use virtgpud_ipc::{AsyncSender, Endpoint};

use super::{Input, Kind, Port, Sink};
use crate::limits::BUTTON_GAP;
use crate::tasks::Tasks;

type Channel = Endpoint<Report, SinkState>;

impl Input {
    /// Starts passing reports to the sinks. Returns once it is known which devices the guest has.
    pub async fn connect(
        self: &Arc<Self>,
        virtio: Channel,
        qmp: Option<Channel>,
        tasks: &mut Tasks,
    ) -> io::Result<()> {
        for (sink, channel) in [(Sink::Virtio, Some(virtio)), (Sink::Qmp, qmp)] {
            let Some(channel) = channel else { continue };
            let (reports, mut states) = channel.split_async()?;
            let known = watch::Sender::default();
            self.apply_state(sink, &known, states.receive().await?);
            for port in self.ports(sink) {
                tasks.spawn(deliver(port.clone(), reports.clone(), known.subscribe()));
            }
            let input = self.clone();
            tasks.spawn(async move {
                loop {
                    input.apply_state(sink, &known, states.receive().await?);
                }
            });
        }
        for queue in self.snapshot_queues() {
            tasks.spawn(async move { queue.deliver().await });
        }
        let input = self.clone();
        tasks.spawn(async move { input.check_viewers().await });
        Ok(())
    }

    fn ports(&self, sink: Sink) -> impl Iterator<Item = &Arc<Port>> {
        self.ports[sink as usize].iter()
    }

    /// Takes a sink's new state: which devices the guest reads, which it has reset, and the lights.
    fn apply_state(&self, sink: Sink, known: &watch::Sender<SinkState>, state: SinkState) {
        let earlier = known.send_replace(state.clone());
        for port in self.ports(sink) {
            let device = state.devices[port.kind as usize];
            if device.resets != earlier.devices[port.kind as usize].resets {
                port.reset();
            }
            port.set_listening(device.is_listening);
        }
        *lock(&self.sink_leds[sink as usize]) = state.leds;
        let shown = *lock(&self.sink_leds[self.port(Kind::Keyboard).sink as usize]);
        self.leds.send_if_modified(|leds| std::mem::replace(leds, shown) != shown);
    }
}

/// Sends a port's reports to its sink forever. Each waits until the guest has taken the one before,
/// or has reset the device.
async fn deliver(
    port: Arc<Port>,
    sink: AsyncSender<Report>,
    mut state: watch::Receiver<SinkState>,
) -> io::Result<()> {
    let kind = port.kind;
    let index = kind as usize;
    let mut next_button_at = Instant::now();
    for number in 1.. {
        let report = port.next().await;
        let resets = state.borrow().devices[index].resets;
        let is_button = matches!(kind, Kind::Tablet | Kind::Mouse) && report.has_key();
        if is_button && Instant::now() < next_button_at {
            sleep_until(next_button_at).await;
        }
        sink.post(&Report { kind, number, resets, events: report.events });
        let is_reset = |state: &SinkState| state.devices[index].resets != resets;
        let is_over =
            |state: &SinkState| state.devices[index].delivered == number || is_reset(state);
        state.wait_for(is_over).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
        if is_button {
            next_button_at = Instant::now() + BUTTON_GAP;
        }
        if !report.gap.is_zero() {
            tokio::select! {
                () = sleep(report.gap) => {}
                _ = state.wait_for(is_reset) => {}
            }
        }
    }
    Ok(())
}
