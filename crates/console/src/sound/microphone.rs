//! The input of the guest's sound card, which one viewer at a time can speak into.

use std::sync::Arc;

use tokio::sync::watch;
use virtgpud_ipc::AsyncSender;
use virtgpud_ipc::device::Voice;

pub struct Microphone {
    device: AsyncSender<Voice>,
    /// Whether a program in the guest is recording.
    is_recording: watch::Receiver<bool>,
    /// Changes when another viewer takes the microphone.
    turns: watch::Sender<()>,
}

/// A viewer's turn at the microphone.
pub struct Speaker {
    microphone: Arc<Microphone>,
    turns: watch::Receiver<()>,
}

impl Microphone {
    pub(super) fn new(
        device: AsyncSender<Voice>,
        is_recording: watch::Receiver<bool>,
    ) -> Arc<Self> {
        Arc::new(Self { device, is_recording, turns: watch::Sender::default() })
    }

    /// Takes the microphone from whoever has it, whose link may well be dead.
    pub fn take(self: &Arc<Self>) -> Speaker {
        self.turns.send_replace(());
        Speaker { microphone: self.clone(), turns: self.turns.subscribe() }
    }
}

impl Speaker {
    /// Gives the guest these mono samples, if it is recording. They are dropped while the device is behind.
    pub fn speak(&self, samples: Vec<i16>) {
        let Microphone { device, is_recording, .. } = &*self.microphone;
        if *is_recording.borrow() && device.is_flushed() {
            device.post(&Voice(samples));
        }
    }

    /// Waits until another viewer has taken the microphone.
    pub async fn displaced(&mut self) {
        let _ = self.turns.changed().await;
    }
}
