//! The API's errors. Each has a stable code for programs, and a sentence for people.

use axum::Json;
use axum::extract::rejection::{BytesRejection, JsonRejection, PathRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

// The names are part of the API, and docs/api.md lists them. Add a code for a cause that a caller
// would handle differently, and never rename one.
/// The cause of an error. Unlike the wording of its message, this is the same in every release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorCode {
    /// A parameter is malformed or out of range, or the body cannot be parsed.
    BadRequest,
    /// The keyboard has no key for a character or a key's name.
    UnknownKey,
    /// The request to a gateway has no valid login.
    NotLoggedIn,
    /// A gateway has rejected a user's name or password.
    WrongPassword,
    /// The caller lacks the right, or `--clipboard` does not allow the direction.
    Forbidden,
    /// A login or a share link that gave access no longer does.
    AccessEnded,
    NoSuchRoute,
    NoSuchHead,
    NoSuchRecording,
    /// A gateway has no running machine of that name.
    NoSuchMachine,
    /// A gateway has no such share link.
    NoSuchLink,
    /// The folder for downloads does not give that file out.
    NoSuchFile,
    /// The guest's clipboard holds nothing of the type that was asked for.
    ClipboardEmpty,
    MethodNotAllowed,
    /// The request's body came too slowly.
    RequestTimeout,
    /// The head is off, or the guest has not drawn on it yet.
    NoPicture,
    TooManyRecordings,
    /// The guest is not reading the keyboard or the tablet.
    NoInputDevice,
    /// Too many texts are waiting to be typed.
    TooManyTexts,
    /// Someone pressed Escape while the text was being typed.
    TypingStopped,
    /// The backend has no socket for the guest's agent.
    AgentOff,
    /// The guest's agent is not running.
    AgentAbsent,
    /// The guest's agent disconnected during the request.
    AgentLeft,
    /// The guest's agent has not answered in time.
    AgentTimeout,
    /// The guest has copied something, but does not hand it over.
    ClipboardWithheld,
    /// The guest could not save a file, or would not.
    FileRefused,
    /// The guest's display driver is not running.
    NoDisplayDriver,
    /// The VMM cannot tell the guest that a monitor has changed.
    VmmUnsupported,
    /// The request needs QEMU's monitor, which is not connected.
    NoQmp,
    /// The VM cannot move to another renderer, and goes on where it was.
    NotMoved,
    /// The VM cannot be saved or migrated, and goes on.
    NotSaved,
    /// The saved VM cannot be restored here.
    NotRestored,
    /// A file came without a `Content-Length`.
    LengthRequired,
    BodyTooLarge,
    /// A route that takes JSON was sent a body of another `Content-Type`.
    WrongContentType,
    /// The body is JSON, but its fields are not the ones that the route takes.
    InvalidFields,
    /// A gateway limits how often the caller may do this.
    RateLimited,
    /// The caller or the machine has as many consoles open as a gateway allows.
    TooManyConsoles,
    /// The server itself has failed.
    Internal,
    /// This build, or this kind of machine, lacks the feature.
    NotImplemented,
    /// A gateway cannot reach the machine.
    MachineUnreachable,
    /// The renderer is stuck or was reset, so there is no current picture.
    StalePicture,
    /// Too many pastes from web pages are under way.
    TooManyPastes,
}

impl ErrorCode {
    /// The HTTP status of every answer that has this code.
    pub fn status(self) -> StatusCode {
        match self {
            Self::BadRequest | Self::UnknownKey => StatusCode::BAD_REQUEST,
            Self::NotLoggedIn | Self::WrongPassword => StatusCode::UNAUTHORIZED,
            Self::Forbidden | Self::AccessEnded => StatusCode::FORBIDDEN,
            Self::NoSuchRoute
            | Self::NoSuchHead
            | Self::NoSuchRecording
            | Self::NoSuchMachine
            | Self::NoSuchLink
            | Self::NoSuchFile
            | Self::ClipboardEmpty => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::RequestTimeout => StatusCode::REQUEST_TIMEOUT,
            Self::NoPicture
            | Self::TooManyRecordings
            | Self::NoInputDevice
            | Self::TooManyTexts
            | Self::TypingStopped
            | Self::AgentOff
            | Self::AgentAbsent
            | Self::AgentLeft
            | Self::AgentTimeout
            | Self::ClipboardWithheld
            | Self::FileRefused
            | Self::NoDisplayDriver
            | Self::VmmUnsupported
            | Self::NoQmp
            | Self::NotMoved
            | Self::NotSaved
            | Self::NotRestored => StatusCode::CONFLICT,
            Self::LengthRequired => StatusCode::LENGTH_REQUIRED,
            Self::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::WrongContentType => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::InvalidFields => StatusCode::UNPROCESSABLE_ENTITY,
            Self::RateLimited | Self::TooManyConsoles => StatusCode::TOO_MANY_REQUESTS,
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Self::NotImplemented => StatusCode::NOT_IMPLEMENTED,
            Self::MachineUnreachable => StatusCode::BAD_GATEWAY,
            Self::StalePicture | Self::TooManyPastes => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

/// The body of every error that a backend or a gateway answers with.
#[derive(Debug, thiserror::Error, Serialize, Deserialize, ToSchema)]
#[error("{message}")]
pub struct ApiError {
    /// One sentence with the cause, for people. Its wording may change.
    #[serde(rename = "error")]
    pub message: String,
    pub code: ErrorCode,
}

impl ApiError {
    /// An error whose HTTP status follows from `code`.
    pub fn new(code: ErrorCode, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }

    /// An [`ErrorCode::BadRequest`], in a form that `map_err` takes.
    pub fn bad_request<T: ToString>(message: T) -> Self {
        Self::new(ErrorCode::BadRequest, message)
    }

    /// The error for a request that one of axum's extractors has rejected with `status`.
    fn rejected(status: StatusCode, message: String) -> Self {
        let code = match status {
            StatusCode::PAYLOAD_TOO_LARGE => ErrorCode::BodyTooLarge,
            StatusCode::UNSUPPORTED_MEDIA_TYPE => ErrorCode::WrongContentType,
            StatusCode::UNPROCESSABLE_ENTITY => ErrorCode::InvalidFields,
            _ if status.is_server_error() => ErrorCode::Internal,
            _ => ErrorCode::BadRequest,
        };
        Self { code, message }
    }
}

impl From<std::io::Error> for ApiError {
    fn from(cause: std::io::Error) -> Self {
        Self::new(ErrorCode::Internal, cause)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.code.status(), Json(self)).into_response()
    }
}

macro_rules! from_rejections {
    ($($rejection:ty),*) => {
        $(impl From<$rejection> for ApiError {
            fn from(rejection: $rejection) -> Self {
                Self::rejected(rejection.status(), rejection.body_text())
            }
        })*
    };
}

from_rejections!(BytesRejection, JsonRejection, PathRejection, QueryRejection);

/// What a client makes of an answer that is no success.
///
/// That is an [`ApiError`] if the body has a code that this build knows. A backend of another
/// release may send another code or none, and then only its message is kept.
pub(crate) fn from_response(status: StatusCode, body: &[u8]) -> anyhow::Error {
    #[derive(Deserialize)]
    struct MessageOnly {
        error: String,
    }

    if let Ok(error) = serde_json::from_slice::<ApiError>(body) {
        return error.into();
    }
    match serde_json::from_slice(body) {
        Ok(MessageOnly { error }) => anyhow::Error::msg(error),
        Err(_) => anyhow::Error::msg(status),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_client_gets_the_code_that_the_server_sent() {
        let body = serde_json::to_string(&ApiError::new(ErrorCode::NoPicture, "off")).unwrap();
        assert_eq!(body, r#"{"error":"off","code":"no-picture"}"#);
        let error = from_response(StatusCode::CONFLICT, body.as_bytes());
        assert_eq!(error.to_string(), "off");
        assert_eq!(error.downcast::<ApiError>().unwrap().code, ErrorCode::NoPicture);
    }

    #[test]
    fn an_error_without_a_known_code_keeps_its_message() {
        for (body, message) in [
            (r#"{"error":"off"}"#, "off"),
            (r#"{"error":"off","code":"from-the-future"}"#, "off"),
            ("<html>", "409 Conflict"),
        ] {
            let error = from_response(StatusCode::CONFLICT, body.as_bytes());
            assert_eq!(error.to_string(), message);
            assert!(!error.is::<ApiError>());
        }
    }
}
