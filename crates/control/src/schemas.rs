//! OpenAPI schemas for bodies that have no type, and for types from lower crates that know nothing of
//! OpenAPI.
//!
//! Nothing builds these structs. The API's tests hold those of JSON against a backend's real answers.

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

/// A PNG file.
#[derive(ToSchema)]
#[schema(as = Png, value_type = String, format = Binary)]
pub struct PngSchema(pub Vec<u8>);
