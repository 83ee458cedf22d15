//! Why a command is refused.

use crate::fields::{Handle, ResourceId};
use crate::texture::TextureError;

/// A command that was refused, and why.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{command} at word {position}: {problem}")]
pub struct Fault {
    /// The name of the [`Command`](crate::command::Command).
    pub command: &'static str,
    /// Where in the stream the command begins.
    pub position: usize,
    pub problem: Problem,
}

/// What is wrong with a command.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("it is unknown")]
    Unknown,
    #[error("it has the wrong length, or a value that does not exist")]
    Malformed,
    #[error("it goes past the last slot")]
    Slots,
    #[error("resource {} is not attached to the context", .0.0)]
    NoResource(ResourceId),
    /// A resource, and what it would have to be.
    #[error("resource {} is not {}", .0.0, .1)]
    WrongResource(ResourceId, &'static str),
    /// A handle, and what it would have to name.
    #[error("handle {} is not {}", .0.0, .1)]
    WrongObject(Handle, &'static str),
    #[error("format {0} is unknown")]
    Format(u32),
    #[error(transparent)]
    Texture(#[from] TextureError),
    /// The rest of a sentence about a shader.
    #[error("the shader {0}")]
    Shader(&'static str),
    #[error("the stream or the context's state is too large")]
    TooLarge,
}
