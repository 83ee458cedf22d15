//! The libraries' errors as ours.

use rutabaga_gfx::RutabagaError;
use virtgpud_host::MESA_HINT;
use virtgpud_virgl_sys::egl::LoadError;
use virtgpud_virgl_sys::pinned::PinError;

use crate::error::RenderError;

impl From<RutabagaError> for RenderError {
    fn from(error: RutabagaError) -> Self {
        Self::failed(error)
    }
}

impl From<LoadError> for RenderError {
    fn from(error: LoadError) -> Self {
        match error {
            LoadError::MissingLibrary(_) | LoadError::MissingFunction(_) => {
                Self::Unsupported(format!("{error}; {MESA_HINT}"))
            }
            LoadError::NoEpoxy => Self::Unsupported(error.to_string()),
        }
    }
}

impl From<PinError> for RenderError {
    fn from(error: PinError) -> Self {
        Self::failed(error)
    }
}
