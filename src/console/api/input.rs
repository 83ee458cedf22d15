//! The routes that work the keyboard, the tablet and the power switches.

use axum::extract::State;
use axum::http::StatusCode;

use super::screen::no_picture;
use super::{ApiError, Body, Head, Result, Shared, seconds};
use crate::console::input::{Buttons, InputError};
use crate::control::Signal;
use crate::control::requests::{Click, Keys, Power, Text};
use crate::screen::Rect;

impl From<InputError> for ApiError {
    fn from(error: InputError) -> Self {
        match error {
            InputError::NoKey(..)
            | InputError::NoScancode(_)
            | InputError::UnknownKey(_)
            | InputError::TooLong => Self::bad_request(error),
            InputError::NoDevice(..) | InputError::Busy | InputError::Stopped => {
                Self::new(StatusCode::CONFLICT, error)
            }
        }
    }
}

pub async fn keys(
    State(server): Shared,
    Body(Keys { keys, hold }): Body<Keys>,
) -> Result<StatusCode> {
    server.guest.input.press(&keys, seconds(hold)?.unwrap_or_default()).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn text(
    State(server): Shared,
    Body(Text { text, delay }): Body<Text>,
) -> Result<StatusCode> {
    server.guest.input.type_text(&text, seconds(delay)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn click(
    State(server): Shared,
    Head(head): Head,
    Body(click): Body<Click>,
) -> Result<StatusCode> {
    let Click { x, y, button, count } = click;
    // Its answer comes after any new size that the guest has set so far.
    server.guest.device.status().await?;
    let screens = server.guest.device.screens();
    if screens.signal(head) == Signal::BootScreen {
        screens.capture(head).await;
    }
    // A head that is asleep has no picture, and a click wakes it.
    let size = screens.place(head).ok_or_else(|| no_picture(&server, head))?.0.size();
    if !size.rect().contains(Rect::new(x, y, 1, 1)) {
        return Err(ApiError::bad_request(format!(
            "{x},{y} is outside the screen, which is {size}"
        )));
    }
    server.guest.input.click(head, (x, y), Buttons(1 << button as u8), count.unwrap_or(1)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn power(
    State(server): Shared,
    Body(Power { action }): Body<Power>,
) -> Result<StatusCode> {
    server.guest.power(action).await?;
    Ok(StatusCode::NO_CONTENT)
}
