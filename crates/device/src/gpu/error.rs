//! Why a request is refused.

/// A refused request. It has changed nothing.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Unspecified(&'static str),
    #[error("{0}")]
    OutOfMemory(&'static str),
    #[error("there is no head {0}")]
    Scanout(u32),
    #[error("resource {0} {1}")]
    Resource(u32, &'static str),
    #[error("context {0} {1}")]
    Context(u32, &'static str),
    #[error("{0}")]
    Parameter(&'static str),
    #[error("the renderer refused it: {0}")]
    Renderer(String),
    #[error("{0}")]
    RendererMemory(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
