//! The renderer's errors.

/// Why the 3D library has not done something. The text goes to the device, and from there to the log.
#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    /// This build, or the host's software, is known not to be able to. Nothing is broken.
    #[error("{0}")]
    Unsupported(String),
    /// The request was wrong, or something that should work does not.
    #[error("{0}")]
    Failed(String),
}

impl RenderError {
    /// A [`Self::Failed`] with the text of `cause`.
    pub fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }
}

pub type Result<T> = std::result::Result<T, RenderError>;
