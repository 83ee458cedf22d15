//! The route that moves the VM to another renderer.

use axum::Json;
use axum::extract::State;
use virtgpud_control::requests::{Rebind, RebindAnswer};
use virtgpud_control::{ApiError, ErrorCode};

use super::extract::JsonBody;
use super::{Result, Shared};
use crate::limits::MAX_GPU_ID_BYTES;

/// Move the VM to another renderer
///
/// Its OpenGL programs go on there, after a pause. If the move fails, they go on where they were.
#[utoipa::path(post, path = "/v1/rebind",
    request_body(content = Rebind, example = json!({ "renderer": "software" })),
    responses((status = 200, body = RebindAnswer, description = "The VM has moved. If it cannot, the answer is 409.")),
)]
pub async fn rebind(
    State(server): Shared,
    JsonBody(request): JsonBody<Rebind>,
) -> Result<Json<RebindAnswer>> {
    if request.gpu.is_some() && request.renderer.is_some() {
        return Err(ApiError::new(ErrorCode::BadRequest, "give `gpu` or `renderer`, not both"));
    }
    if request.gpu.as_ref().is_some_and(|id| id.len() > MAX_GPU_ID_BYTES) {
        return Err(ApiError::new(ErrorCode::BadRequest, "no GPU has a name that long"));
    }
    let outcome = server.reporter.supervisor.rebind(request).await?;
    let pause = outcome.map_err(|cause| ApiError::new(ErrorCode::NotMoved, cause))?;
    let renderer = server.reporter.status().await?.renderer;
    Ok(Json(RebindAnswer { renderer, pause_seconds: pause.as_secs_f64() }))
}
