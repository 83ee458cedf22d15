//! The routes that work the keyboard, the tablet and the power switches.

use axum::extract::State;
use axum::http::StatusCode;
use virtgpud_control::requests::{Click, Drag, Held, Keys, Point, Power, Scroll, Text};
use virtgpud_control::{ApiError, ErrorCode, Signal};
use virtgpud_screen::Rect;

use super::extract::{Head, JsonBody, seconds};
use super::screen::no_picture;
use super::{Result, Server, Shared};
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

/// Press keys
#[utoipa::path(post, path = "/v1/keys",
    request_body(
        content = Keys,
        example = json!({ "keys": ["ctrl+alt+t", "Return"], "hold": 0.01 }),
    ),
    responses((status = 204, description = "The guest has taken the events.")),
)]
pub async fn keys(
    State(server): Shared,
    JsonBody(Keys { keys, hold }): JsonBody<Keys>,
) -> Result<StatusCode> {
    server.guest.input.press(&keys, seconds(hold)?.unwrap_or_default()).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Type text
#[utoipa::path(post, path = "/v1/text",
    request_body(content = Text, example = json!({ "text": "ls\n", "delay": 0.01 })),
    responses(
        (status = 204, description = "The guest has taken all of it. If the layout lacks a character, nothing is typed."),
    ),
)]
pub async fn text(
    State(server): Shared,
    JsonBody(Text { text, delay }): JsonBody<Text>,
) -> Result<StatusCode> {
    server.guest.input.type_text(&text, seconds(delay)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Press keys and buttons, and keep them down
#[utoipa::path(post, path = "/v1/hold",
    request_body(content = Held, example = json!({ "keys": ["shift"], "buttons": ["left"] })),
    responses((status = 204, description = "The guest has taken the events.")),
)]
pub async fn hold(State(server): Shared, JsonBody(held): JsonBody<Held>) -> Result<StatusCode> {
    set_held(&server, held, true).await
}

/// Let go of keys and buttons
///
/// A request that names none releases all that are held.
#[utoipa::path(post, path = "/v1/release",
    request_body(content = Held, example = json!({})),
    responses((status = 204, description = "The guest has taken the events.")),
)]
pub async fn release(State(server): Shared, JsonBody(held): JsonBody<Held>) -> Result<StatusCode> {
    if held.keys.is_empty() && held.buttons.is_empty() {
        server.guest.input.release_buttons().await?;
        server.guest.input.release_keys().await?;
    }
    set_held(&server, held, false).await
}

async fn set_held(server: &Server, held: Held, is_down: bool) -> Result<StatusCode> {
    let mut buttons = Buttons::NONE;
    for button in held.buttons {
        buttons.0 |= Buttons::from(button).0;
    }
    server.guest.input.set_keys(&held.keys, is_down).await?;
    server.guest.input.set_buttons(buttons, is_down).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Fails unless all of `points` lie on the screen of `head`.
async fn check_points(server: &Server, head: usize, points: &[Point]) -> Result<()> {
    // The device answers in order, so after this we know of any new size that the guest has set.
    server.guest.device.status().await?;
    let screens = server.guest.device.screens();
    if screens.signal(head) == Signal::BootScreen {
        screens.capture(head).await;
    }
    // Use the head's place, not its picture. A head that is asleep has none, and a click wakes it.
    let place = screens.place(head).ok_or_else(|| no_picture(server, head))?;
    let size = place.rect.size();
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

/// Move the pointer
#[utoipa::path(post, path = "/v1/heads/{head}/move",
    params(Head),
    request_body(content = Point, example = json!({ "x": 10, "y": 20 })),
    responses((status = 204, description = "The guest has taken the events.")),
)]
pub async fn move_pointer(
    State(server): Shared,
    Head(head): Head,
    JsonBody(at): JsonBody<Point>,
) -> Result<StatusCode> {
    hover(&server, head, at).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Point and click
#[utoipa::path(post, path = "/v1/heads/{head}/click",
    params(Head),
    request_body(
        content = Click,
        example = json!({ "x": 10, "y": 20, "button": "right", "count": 2 }),
    ),
    responses((status = 204, description = "The guest has taken the events.")),
)]
pub async fn click(
    State(server): Shared,
    Head(head): Head,
    JsonBody(Click { x, y, button, count }): JsonBody<Click>,
) -> Result<StatusCode> {
    let count = Click::check_count(count.unwrap_or(1)).map_err(ApiError::bad_request)?;
    hover(&server, head, Point { x, y }).await?;
    server.guest.input.click(button.into(), count).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Turn the wheel
#[utoipa::path(post, path = "/v1/heads/{head}/scroll",
    params(Head),
    request_body(
        content = Scroll,
        example = json!({ "direction": "down", "count": 2, "at": { "x": 10, "y": 20 } }),
    ),
    responses((status = 204, description = "The guest has taken the events.")),
)]
pub async fn scroll(
    State(server): Shared,
    Head(head): Head,
    JsonBody(Scroll { direction, count, at }): JsonBody<Scroll>,
) -> Result<StatusCode> {
    if let Some(at) = at {
        hover(&server, head, at).await?;
    }
    server.guest.input.click(direction.into(), count.unwrap_or(1)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Press a button, move, and let go
#[utoipa::path(post, path = "/v1/heads/{head}/drag",
    params(Head),
    request_body(
        content = Drag,
        example = json!({ "from": { "x": 10, "y": 20 }, "to": { "x": 50, "y": 20 }, "button": "left", "duration": 0.05 }),
    ),
    responses((status = 204, description = "The guest has taken the events.")),
)]
pub async fn drag(
    State(server): Shared,
    Head(head): Head,
    JsonBody(Drag { from, to, button, duration }): JsonBody<Drag>,
) -> Result<StatusCode> {
    let duration = seconds(duration)?.unwrap_or(DRAG_TIME);
    check_points(&server, head, &[from, to]).await?;
    server.guest.input.drag(head, [from, to], button.into(), duration).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Press the power button, or reset the machine
#[utoipa::path(post, path = "/v1/power",
    request_body(content = Power, example = json!({ "action": "button" })),
    responses(
        (status = 204, description = "It was done. Without QEMU's monitor, the button is the keyboard's power key, \
                                      and a reset gives 409."),
    ),
)]
pub async fn power(
    State(server): Shared,
    JsonBody(Power { action }): JsonBody<Power>,
) -> Result<StatusCode> {
    server.guest.power(action).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[cfg(test)]
mod tests {
    use virtgpud_ipc::evdev::Kind;

    use super::*;
    use crate::input::Sink;

    #[test]
    fn each_cause_has_its_code() {
        for (error, code) in [
            (InputError::NoDevice(Kind::Tablet, Sink::Virtio), ErrorCode::NoInputDevice),
            (InputError::NoKey("é".into(), "us".parse().unwrap()), ErrorCode::UnknownKey),
            (InputError::NoScancode("F24".into()), ErrorCode::UnknownKey),
            (InputError::UnknownKey("nokey".into()), ErrorCode::UnknownKey),
            (InputError::TooLong, ErrorCode::BadRequest),
            (InputError::Busy, ErrorCode::TooManyTexts),
            (InputError::Stopped, ErrorCode::TypingStopped),
        ] {
            assert_eq!(ApiError::from(error).code, code);
        }
    }
}
