//! The routes that work the keyboard, the tablet and the power switches.

use axum::extract::State;
use axum::http::StatusCode;
use virtgpud_control::requests::{Click, Drag, Held, Keys, Point, Power, Scroll, Text};
use virtgpud_control::{ErrorCode, Signal};
use virtgpud_screen::Rect;

use super::screen::no_picture;
use super::{ApiError, Body, Head, Result, Server, Shared, seconds};
use crate::input::{Buttons, InputError};
use crate::limits::DRAG_TIME;

impl From<InputError> for ApiError {
    fn from(error: InputError) -> Self {
        let code = match error {
            InputError::NoDevice(..) => ErrorCode::NoInputDevice,
            InputError::NoKey(..) | InputError::NoScancode(_) | InputError::UnknownKey(_) => {
                ErrorCode::UnknownKey
            }
            InputError::TooLong => ErrorCode::BadRequest,
            InputError::Busy => ErrorCode::TooManyTexts,
            InputError::Stopped => ErrorCode::TypingStopped,
        };
        Self::new(code, error)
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

pub async fn hold(State(server): Shared, Body(held): Body<Held>) -> Result<StatusCode> {
    set_held(&server, held, true).await
}

pub async fn release(State(server): Shared, Body(held): Body<Held>) -> Result<StatusCode> {
    if held.keys.is_empty() && held.buttons.is_empty() {
        server.guest.input.release_buttons().await?;
        server.guest.input.release_keys().await?;
    }
    set_held(&server, held, false).await
}

async fn set_held(server: &Server, held: Held, is_down: bool) -> Result<StatusCode> {
    let buttons = held.buttons.iter().fold(0, |all, &button| all | Buttons::from(button).0);
    server.guest.input.set_keys(&held.keys, is_down).await?;
    server.guest.input.set_buttons(Buttons(buttons), is_down).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn check_points(server: &Server, head: usize, points: &[Point]) -> Result<()> {
    // Its answer comes after any new size that the guest has set so far.
    server.guest.device.status().await?;
    let screens = server.guest.device.screens();
    if screens.signal(head) == Signal::BootScreen {
        screens.capture(head).await;
    }
    // A head that is asleep has no picture, and a click wakes it.
    let size = screens.place(head).ok_or_else(|| no_picture(server, head))?.0.size();
    match points.iter().find(|at| !size.rect().contains(Rect::new(at.x, at.y, 1, 1))) {
        Some(Point { x, y }) => {
            Err(ApiError::bad_request(format!("{x},{y} is outside the screen, which is {size}")))
        }
        None => Ok(()),
    }
}

async fn hover(server: &Server, head: usize, at: Point) -> Result<()> {
    check_points(server, head, &[at]).await?;
    Ok(server.guest.input.hover(head, at).await?)
}

pub async fn point(
    State(server): Shared,
    Head(head): Head,
    Body(at): Body<Point>,
) -> Result<StatusCode> {
    hover(&server, head, at).await.map(|()| StatusCode::NO_CONTENT)
}

pub async fn click(
    State(server): Shared,
    Head(head): Head,
    Body(Click { x, y, button, count }): Body<Click>,
) -> Result<StatusCode> {
    let count = Click::check_count(count.unwrap_or(1)).map_err(ApiError::bad_request)?;
    hover(&server, head, Point { x, y }).await?;
    server.guest.input.click(button.into(), count).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn scroll(
    State(server): Shared,
    Head(head): Head,
    Body(Scroll { direction, count, at }): Body<Scroll>,
) -> Result<StatusCode> {
    if let Some(at) = at {
        hover(&server, head, at).await?;
    }
    server.guest.input.click(direction.into(), count.unwrap_or(1)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn drag(
    State(server): Shared,
    Head(head): Head,
    Body(Drag { from, to, button, duration }): Body<Drag>,
) -> Result<StatusCode> {
    let duration = seconds(duration)?.unwrap_or(DRAG_TIME);
    check_points(&server, head, &[from, to]).await?;
    server.guest.input.drag(head, [from, to], button.into(), duration).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn power(
    State(server): Shared,
    Body(Power { action }): Body<Power>,
) -> Result<StatusCode> {
    server.guest.power(action).await?;
    Ok(StatusCode::NO_CONTENT)
}
