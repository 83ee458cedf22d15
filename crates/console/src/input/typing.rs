//! Typing a text. It has the keyboard to itself until it ends, or until someone presses Escape.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, watch};
use virtgpud_control::limits::MAX_TEXT_BYTES;

use super::layout::Stroke;
use super::port::Reservation;
use super::{Input, InputError, Kind, Report};

/// A text that has its place in the queue.
pub struct Typing {
    input: Arc<Input>,
    text: String,
    delay: Duration,
    keyboard: Reservation,
    stop: watch::Receiver<()>,
    _place: OwnedSemaphorePermit,
}

impl Input {
    /// Takes all of `text`, or none of it if the layout lacks a character. Keys that are pressed from
    /// now on wait until it has been typed.
    pub fn queue_text(
        self: &Arc<Self>,
        text: &str,
        delay: Option<Duration>,
    ) -> Result<Typing, InputError> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(InputError::TooLong);
        }
        let place = self.waiting_texts.clone().try_acquire_owned().map_err(|_| InputError::Busy)?;
        text.chars().try_for_each(|character| self.strokes(character, false).map(drop))?;
        Ok(Typing {
            keyboard: self.port(Kind::Keyboard).reserve()?,
            input: self.clone(),
            text: text.replace("\r\n", "\n"),
            delay: delay.unwrap_or(self.type_delay),
            stop: self.stop_typing.subscribe(),
            _place: place,
        })
    }

    /// Returns once the guest has taken the last key.
    pub async fn type_text(
        self: &Arc<Self>,
        text: &str,
        delay: Option<Duration>,
    ) -> Result<(), InputError> {
        self.queue_text(text, delay)?.run().await
    }

    /// Returns whether there were any.
    pub(super) fn stop_texts(&self) -> bool {
        self.stop_typing.send(()).is_ok()
    }

    fn strokes(&self, character: char, caps_lock: bool) -> Result<Vec<Stroke>, InputError> {
        self.layout.type_character(character, caps_lock).ok_or_else(|| self.no_key(character))
    }
}

impl Typing {
    pub async fn run(self) -> Result<(), InputError> {
        self.run_counting(|| ()).await
    }

    /// Calls `count` for each character, at the moment from which nothing can take it back.
    pub async fn run_counting(mut self, count: impl Fn()) -> Result<(), InputError> {
        let typed = async {
            let _turn = self.input.typist.lock().await;
            self.keyboard.deliver([]).await?;
            // Read once: the light lags behind a character that toggles Caps Lock twice.
            let caps_lock = self.input.leds.borrow().caps;
            for character in self.text.chars() {
                let strokes = self.input.strokes(character, caps_lock)?;
                let report =
                    |stroke: Stroke| Report::chord(&stroke.chord()).followed_by(self.delay);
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
