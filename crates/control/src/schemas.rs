//! OpenAPI schemas for the types that the API takes from lower crates, which know nothing of OpenAPI.
//!
//! Nothing builds these structs. The API's tests hold each schema against a backend's real answer.

use utoipa::ToSchema;

/// A size in pixels.
#[derive(ToSchema)]
#[schema(as = Size)]
pub struct SizeSchema {
    pub width: u32,
    pub height: u32,
}

/// How the backend's processes are confined.
#[derive(ToSchema)]
#[schema(as = SandboxStatus)]
pub struct SandboxSchema {
    /// `enforce`, `best-effort`, `log` or `off`.
    pub mode: String,
    /// What this kernel cannot enforce.
    pub gaps: Vec<String>,
}
