//! Starting and ending the Vulkan renderer. It is never restarted: the device orders one when it needs one.

use log::error;
use virtgpud_control::ProcessStatus;
use virtgpud_ipc::Role;
use virtgpud_ipc::renderer::{Reason, VulkanLink};

use super::{Renderers, describe_failure};
use crate::child::Child;

impl Renderers<'_> {
    /// If this fails, the device sees the link close.
    pub(super) fn start_vulkan(&mut self, link: VulkanLink) {
        let setup = self.setup_for(&self.binding.borrow().place);
        let started = setup.and_then(|setup| Child::start(Role::Vulkan, (setup, link)));
        self.vulkan = started.inspect_err(|cause| error!("{cause:#}")).ok();
        let pid = self.vulkan.as_ref().map(Child::pid);
        self.processes.borrow_mut().vulkan_renderer.pid = pid;
        self.meter.follow_vulkan(pid);
    }

    pub(super) async fn end_vulkan(&mut self, reason: Reason) {
        self.meter.follow_vulkan(None);
        let ending = match self.vulkan.take() {
            Some(mut child) => child.end().await,
            None => "did not start".into(),
        };
        let status = &mut self.processes.borrow_mut().vulkan_renderer;
        status.pid = None;
        if let Some(cause) = describe_failure(reason, ending) {
            error!("the Vulkan renderer {cause}; all Vulkan programs have lost their contexts");
            *status = ProcessStatus {
                pid: None,
                failures: status.failures + 1,
                last_failure: Some(cause),
            };
        }
    }
}
