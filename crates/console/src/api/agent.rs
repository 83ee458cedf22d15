//! The routes that need the guest's agent: the clipboard, and files.

use axum::body::{Body, HttpBody};
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use virtgpud_control::requests::{ClipboardQuery, ClipboardType, FileQuery};
use virtgpud_control::{ApiError, ErrorCode};

use super::extract::{Query, RawBody};
use super::{Result, Shared};
use crate::agent::{Agent, AgentError, ClipboardSource, Content};

impl From<AgentError> for ApiError {
    fn from(error: AgentError) -> Self {
        let code = match error {
            AgentError::NotServed => ErrorCode::AgentOff,
            AgentError::Absent => ErrorCode::AgentAbsent,
            AgentError::Left => ErrorCode::AgentLeft,
            AgentError::Silent(_) => ErrorCode::AgentTimeout,
            AgentError::Forbidden => ErrorCode::Forbidden,
            AgentError::Empty(_) => ErrorCode::ClipboardEmpty,
            AgentError::Withheld => ErrorCode::ClipboardWithheld,
            AgentError::Refused(_) => ErrorCode::FileRefused,
            AgentError::BadInput(_) => ErrorCode::BadRequest,
        };
        Self::new(code, error)
    }
}

impl IntoResponse for Content {
    fn into_response(self) -> Response {
        let media_type = match self.kind {
            ClipboardType::Text => "text/plain; charset=utf-8",
            ClipboardType::Png => "image/png",
        };
        ([(header::CONTENT_TYPE, media_type)], self.data).into_response()
    }
}

/// What the guest has copied
#[utoipa::path(get, path = "/v1/clipboard",
    params(ClipboardQuery),
    responses((
        status = 200,
        content(("text/plain"), ("image/png")),
        description = "An empty clipboard gives 404, --clipboard may give 403, and a missing agent gives 409.",
    )),
)]
pub async fn get_clipboard(
    State(server): Shared,
    Query(query): Query<ClipboardQuery>,
) -> Result<Content> {
    server.guest.agent.synchronise().await?;
    Ok(server.guest.agent.fetch(query.kind).await?)
}

/// Give the guest something to paste
#[utoipa::path(put, path = "/v1/clipboard",
    request_body(
        content(("text/plain"), ("image/png")),
        description = "UTF-8 text or a PNG of up to 32 MiB, whatever its declared type.",
    ),
    responses((status = 204, description = "The guest is being told of it.")),
)]
pub async fn set_clipboard(State(server): Shared, RawBody(body): RawBody) -> Result<StatusCode> {
    let content = Content::parse(body)?;
    server.guest.agent.require_presence()?;
    server.guest.agent.offer(content, ClipboardSource::Script)?;
    server.guest.agent.synchronise().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Deliver a file to the guest
#[utoipa::path(post, path = "/v1/files",
    params(FileQuery),
    request_body(content(("application/octet-stream")), description = "It needs a Content-Length."),
    responses(
        (status = 204, description = "The guest has saved it, on the desktop or among the downloads."),
    ),
)]
pub async fn send_file(
    State(server): Shared,
    Query(FileQuery { name }): Query<FileQuery>,
    body: Body,
) -> Result<StatusCode> {
    upload(&server.guest.agent, &name, body).await
}

/// Streams a request's body to the guest, as a file.
pub async fn upload(agent: &Agent, name: &str, mut body: Body) -> Result<StatusCode> {
    let outcome = transfer(agent, name, &mut body).await;
    // Drain the rest of the body. A client that is cut off while it writes never reads the error.
    tokio::spawn(async move { while let Some(Ok(_)) = body.frame().await {} });
    outcome.map(|()| StatusCode::NO_CONTENT)
}

async fn transfer(agent: &Agent, name: &str, body: &mut Body) -> Result<()> {
    let size = body.size_hint().exact().ok_or_else(|| {
        ApiError::new(ErrorCode::LengthRequired, "the guest must know a file's size in advance")
    })?;
    let mut transfer = agent.start_transfer(name, size).await?;
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| ApiError::bad_request("the file has not come whole"))?;
        if let Some(data) = frame.data_ref() {
            transfer.write(data).await?;
        }
    }
    Ok(transfer.finish().await?)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn each_cause_has_its_code() {
        for (error, code) in [
            (AgentError::NotServed, ErrorCode::AgentOff),
            (AgentError::Absent, ErrorCode::AgentAbsent),
            (AgentError::Left, ErrorCode::AgentLeft),
            (AgentError::Silent(Duration::ZERO), ErrorCode::AgentTimeout),
            (AgentError::Forbidden, ErrorCode::Forbidden),
            (AgentError::Empty("text"), ErrorCode::ClipboardEmpty),
            (AgentError::Withheld, ErrorCode::ClipboardWithheld),
            (AgentError::Refused("its disk is too full"), ErrorCode::FileRefused),
            (AgentError::BadInput("a bad name"), ErrorCode::BadRequest),
        ] {
            assert_eq!(ApiError::from(error).code, code);
        }
    }
}
