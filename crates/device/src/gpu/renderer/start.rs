//! The first renderer's start, which decides whether the guest gets 3D.

use std::io;

use rustix::event::{Timespec, poll};
use virtgpud_control::{RendererInfo, VulkanInfo};
use virtgpud_ipc::Endpoint;
use virtgpud_ipc::device::Options;
use virtgpud_ipc::renderer::{Capabilities, Event, Order, Reason, RenderOptions};

use super::Renderer;
use crate::gpu::capsets::Capsets;
use crate::limits::RENDERER_START_DEADLINE;

impl Renderer {
    /// This is the only time that the device waits for a renderer.
    pub fn start(
        options: &Options,
        RenderOptions { target, reason, is_optional, .. }: RenderOptions,
        supervisor: Endpoint<Order, ()>,
    ) -> io::Result<(Self, RendererInfo)> {
        let two_d = |reason| {
            let vulkan = VulkanInfo { device: None, problem: Some("3D is off".into()) };
            Ok((
                Self::default(),
                RendererInfo { kind: "2d".into(), name: None, gpu: None, reason, vulkan },
            ))
        };
        if target.is_none() {
            return two_d(reason);
        }
        let mut renderer = Self {
            supervisor: Some(supervisor.split().0),
            timeout: options.renderer_timeout,
            max_memory: options.max_memory,
            ..Self::default()
        };
        let (info, capsets) = match renderer.wait_for_start().and_then(check_capabilities) {
            Ok(checked) => checked,
            Err(cause) if is_optional => return two_d(format!("as 3D is unavailable: {cause}")),
            Err(cause) => return Err(io::Error::other(format!("cannot render 3D: {cause}"))),
        };
        renderer.capsets = capsets;
        renderer.note_start();
        Ok((renderer, info))
    }

    fn wait_for_start(&mut self) -> io::Result<Capabilities> {
        let connection = self.connect(Reason::Fresh)?;
        let deadline = Timespec::try_from(RENDERER_START_DEADLINE).ok();
        loop {
            if rustix::io::retry_on_intr(|| poll(&mut [connection.poll_fd()], deadline.as_ref()))?
                == 0
            {
                return Err(io::Error::other("its driver has hung; see the kernel's log"));
            }
            match connection.events.receive() {
                Ok(Some(Event::Started(capabilities))) => return Ok(capabilities),
                Ok(Some(Event::Failed(cause))) => return Err(io::Error::other(cause)),
                Ok(_) => {}
                Err(_) => {
                    return Err(io::Error::other(
                        "the renderer has ended while it started; reinstall or update the driver",
                    ));
                }
            }
        }
    }
}

fn check_capabilities(capabilities: Capabilities) -> io::Result<(RendererInfo, Capsets)> {
    let capsets = Capsets::new(capabilities.capsets)
        .map_err(|fault| io::Error::other(format!("the renderer's table is faulty: {fault}")))?;
    Ok((capabilities.info, capsets))
}
