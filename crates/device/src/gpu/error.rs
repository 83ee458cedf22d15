//! Why a request is refused.

use virtgpud_virgl::{CutShort, Fault, TextureError};

/// Why a request was refused. The variant decides the code in the reply, and the text goes to the log.
/// A refused request has changed nothing, unless it is a stream.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A fault for which virtio-gpu has no code of its own.
    #[error("{0}")]
    Unspecified(&'static str),
    /// The request would exceed `--max-memory` or a cap.
    #[error("{0}")]
    OutOfMemory(&'static str),
    #[error("there is no head {0}")]
    Scanout(u32),
    /// A resource's id, and the rest of a sentence about it.
    #[error("resource {0} {1}")]
    Resource(u32, &'static str),
    /// A context's id, and the rest of a sentence about it.
    #[error("context {0} {1}")]
    Context(u32, &'static str),
    /// A bad format, rectangle, offset, count or length.
    #[error("{0}")]
    Parameter(&'static str),
    #[error(transparent)]
    Texture(#[from] TextureError),
    #[error(transparent)]
    CutShort(#[from] CutShort),
    /// A stream has run without this command, and perhaps without later ones that are faulty too.
    #[error("its stream has a faulty {0}")]
    Stream(#[from] Fault),
    /// The renderer has refused the request, in these words.
    #[error("the renderer refused it: {0}")]
    Renderer(String),
    /// The renderer has no memory for the request, and says so in these words.
    #[error("{0}")]
    RendererMemory(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
