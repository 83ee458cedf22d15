//! Keeping the work of OpenGL's contexts in the order in which the guest has sent it.
//!
//! A guest takes its GPU for one queue, and so do our readbacks and fences. Mesa's drivers order the
//! work of different contexts on a shared texture by themselves. OpenGL does not promise that, and
//! NVIDIA's driver does not do it.

use crate::renderer::backend::Result;
use crate::renderer::egl;

/// virglrenderer's own context, in which resources are made and read back.
pub const OWN: u32 = 0;

pub struct Order {
    /// `glFinish`, if the driver needs it.
    finish: Option<extern "C" fn()>,
    current: u32,
}

impl Order {
    pub fn new(is_needed: bool) -> Result<Self> {
        // SAFETY: that is the function's type, and it does nothing without a context.
        let finish = is_needed.then(|| unsafe { egl::function(c"glFinish") }).transpose()?;
        Ok(Self { finish, current: OWN })
    }

    /// Call it before virglrenderer may leave the current context for `next`.
    pub fn enter(&mut self, next: u32) {
        if let Some(finish) = self.finish
            && std::mem::replace(&mut self.current, next) != next
        {
            finish();
        }
    }
}
