//! The routes that need the guest's agent: the clipboard, and files.

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::State;
use axum::extract::rejection::BytesRejection;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use virtgpud_control::ErrorCode;
use virtgpud_control::requests::{ClipboardQuery, ClipboardType, FileQuery};

use super::{ApiError, Query, Result, Shared};
use crate::agent::{Agent, AgentError, Content, Giver};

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

pub async fn get_clipboard(
    State(server): Shared,
    Query(query): Query<ClipboardQuery>,
) -> Result<Content> {
    Ok(server.guest.agent.fetch(query.kind).await?)
}

pub async fn set_clipboard(
    State(server): Shared,
    body: std::result::Result<Bytes, BytesRejection>,
) -> Result<StatusCode> {
    let content = Content::parse(body?)?;
    server.guest.agent.require_presence()?;
    server.guest.agent.offer(content, Giver::Script)?;
    Ok(StatusCode::NO_CONTENT)
}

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
    // A client that is cut off while it writes would not get to read why.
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
        transfer.write(frame.data_ref().map_or(&[], |data| data)).await?;
    }
    Ok(transfer.finish().await?)
}
