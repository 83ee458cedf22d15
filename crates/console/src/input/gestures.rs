//! What a script does with the pointer. Each function returns once the guest has taken its events.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use virtgpud_base::sync::lock;
use virtgpud_control::requests::Point;

use super::{Aim, Buttons, Input, InputError, Kind, Pointer, Port};
use crate::limits::{DRAG_STEP, HOVER_TIME};

impl Input {
    /// The tablet's port, if the guest is reading it.
    fn tablet(&self) -> Result<&Arc<Port>, InputError> {
        let tablet = self.port(Kind::Tablet);
        tablet.require_guest()?;
        Ok(tablet)
    }

    /// Moves the pointer to a pixel of a head, and gives the guest time to notice.
    pub async fn hover(&self, head: usize, at: Point) -> Result<(), InputError> {
        let tablet = self.tablet()?;
        self.aim_and_check(Aim { head, pixel: [at.x, at.y] }).await;
        tablet.delivered().await?;
        sleep(HOVER_TIME).await;
        Ok(())
    }

    /// Clicks, or turns the wheel, where the pointer is.
    pub async fn click(&self, button: Buttons, count: u8) -> Result<(), InputError> {
        let tablet = self.tablet()?;
        self.end_survey();
        for _ in 0..count {
            button.send(button, tablet);
            button.send(Buttons::NONE, tablet);
        }
        tablet.delivered().await
    }

    /// Presses `button` at one pixel, and releases it at another. The pointer moves there in steps,
    /// since programs take a press and a release far apart for two clicks.
    pub async fn drag(
        self: &Arc<Self>,
        head: usize,
        [from, to]: [Point; 2],
        button: Buttons,
        duration: Duration,
    ) -> Result<(), InputError> {
        self.hover(head, from).await?;
        let tablet = self.tablet()?;
        // Dropping the pointer releases the button, even if the caller leaves in the middle.
        let mut pointer = Pointer::new(self.clone());
        let steps = duration.div_duration_f64(DRAG_STEP).ceil().max(2.0);
        for step in 0..=steps as u64 {
            let between = |from: u32, to: u32| {
                (f64::from(from) + (f64::from(to) - f64::from(from)) * step as f64 / steps).round()
            };
            pointer.point(head, between(from.x, to.x) as u32, between(from.y, to.y) as u32, button);
            tablet.delivered().await?;
            sleep(duration.div_f64(steps)).await;
        }
        sleep(HOVER_TIME).await;
        drop(pointer);
        tablet.delivered().await
    }

    /// Presses or releases `buttons`, and leaves them so.
    pub async fn set_buttons(&self, buttons: Buttons, is_down: bool) -> Result<(), InputError> {
        if buttons == Buttons::NONE {
            return Ok(());
        }
        let tablet = self.tablet()?;
        let down = if is_down { buttons } else { Buttons::NONE };
        {
            let mut held = lock(&self.held_buttons);
            held.0 = (held.0 & !buttons.0) | down.0;
        }
        self.end_survey();
        buttons.send(down, tablet);
        tablet.delivered().await
    }

    /// Releases all that [`Self::set_buttons`] has pressed.
    pub async fn release_buttons(&self) -> Result<(), InputError> {
        let held = *lock(&self.held_buttons);
        self.set_buttons(held, false).await
    }
}
