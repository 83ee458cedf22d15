//! Typing a text. It has the keyboard to itself until it ends, or until someone presses Escape.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, watch};
use virtgpud_control::limits::MAX_TEXT_BYTES;

use super::layout::Stroke;
use super::port::Reservation;
use super::{Input, InputError, Kind, Report};

/// A text that has been admitted to the queue. [`Self::run`] types it.
pub struct Typing {
    input: Arc<Input>,
    text: String,
    delay: Duration,
    keyboard: Reservation,
    stop: watch::Receiver<()>,
    _permit: OwnedSemaphorePermit,
}

impl Input {
    /// Queues all of `text`, or fails if the layout lacks one of its characters. Keys that are
    /// pressed from now on wait until the text has been typed.
    pub fn queue_text(
        self: &Arc<Self>,
        text: &str,
        delay: Option<Duration>,
    ) -> Result<Typing, InputError> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(InputError::TooLong);
        }
        let permit =
            self.waiting_texts.clone().try_acquire_owned().map_err(|_| InputError::Busy)?;
        for character in text.chars() {
            self.strokes(character, false)?;
        }
        Ok(Typing {
            keyboard: self.port(Kind::Keyboard).reserve()?,
            input: self.clone(),
            text: text.replace("\r\n", "\n"),
            delay: delay.unwrap_or(self.type_delay),
            stop: self.stop_typing.subscribe(),
            _permit: permit,
        })
    }

    /// Types `text`, and returns once the guest has taken the last key.
    pub async fn type_text(
        self: &Arc<Self>,
        text: &str,
        delay: Option<Duration>,
    ) -> Result<(), InputError> {
        self.queue_text(text, delay)?.run().await
    }

    /// Stops every text that is being typed or waits its turn. Returns whether there were any.
    pub(super) fn stop_texts(&self) -> bool {
        self.stop_typing.send(()).is_ok()
    }

    fn strokes(&self, character: char, caps_lock: bool) -> Result<Vec<Stroke>, InputError> {
        self.layout.type_character(character, caps_lock).ok_or_else(|| self.no_key(character))
    }
}

impl Typing {
    /// Waits for the texts ahead of this one, and then types it.
    pub async fn run(self) -> Result<(), InputError> {
        self.run_counting(|| ()).await
    }

    /// Like [`Self::run`], and calls `count` for each character at the moment from which nothing
    /// can take that character back.
    pub async fn run_counting(mut self, count: impl Fn()) -> Result<(), InputError> {
        let typed = async {
            let _turn = self.input.typist.lock().await;
            // Let the guest take the keys that were sent before, which may change Caps Lock.
            self.keyboard.deliver([]).await?;
            // Read once: the light lags behind a character that toggles Caps Lock twice.
            let caps_lock = self.input.leds.borrow().caps;
            for character in self.text.chars() {
                let strokes = self.input.strokes(character, caps_lock)?;
                let report = |stroke: Stroke| Report::chord(&stroke.chord()).with_gap(self.delay);
                count();
                self.keyboard.deliver(strokes.into_iter().map(report)).await?;
            }
            Ok(())
        };
        tokio::select! {
            biased;
            _ = self.stop.changed() => Err(InputError::Stopped),
            outcome = typed => outcome,
        }
    }
}
