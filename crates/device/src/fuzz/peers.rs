//! Threads that stand for the supervisor and the renderer.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::{io, thread};

use virtgpud_base::descriptor::Fd;
use virtgpud_control::{RendererInfo, VulkanInfo};
use virtgpud_ipc::Endpoint;
use virtgpud_ipc::device::RelaySockets;
use virtgpud_ipc::renderer::{
    Capabilities, Capset, Event, Link, Order, Outcome, Request, Timeline,
};

use crate::transport::vhost_user::Relays;

pub fn relays() -> Relays {
    let (near, far) = virtgpud_ipc::pair().unwrap();
    thread::spawn(move || -> io::Result<()> {
        let (mut answers, mut requests) = Endpoint::split(far);
        for number in 0.. {
            requests.receive_blocking()?;
            let name = format!("virtgpud-fuzz-{}-{number}", std::process::id());
            let address = SocketAddr::from_abstract_name(name)?;
            let (listener, stream) =
                (UnixListener::bind_addr(&address)?, UnixStream::connect_addr(&address)?);
            answers.send_blocking(&RelaySockets(Ok([Fd(listener.into()), Fd(stream.into())])))?;
        }
        Ok(())
    });
    Relays::new(near)
}

/// Its renderers draw nothing, refuse some requests, and go wrong at some streams.
pub fn supervisor() -> Endpoint<Order, ()> {
    let (near, far) = virtgpud_ipc::pair().unwrap();
    thread::spawn(move || -> io::Result<()> {
        let ((_, mut orders), mut last) = (Endpoint::<(), Order>::split(far), None::<UnixStream>);
        loop {
            if let Order::Start { link: Link { channel, .. }, .. } = orders.receive_blocking()? {
                let socket = channel.into_fd();
                last.replace(socket.try_clone()?.into())
                    .map(|old| old.shutdown(std::net::Shutdown::Both));
                thread::spawn(|| render(socket.into()));
            }
        }
    });
    near
}

fn render(device: Endpoint<Event, Request>) -> io::Result<()> {
    let (mut events, mut requests) = device.split();
    let started = || {
        let (vulkan, capsets) = (
            VulkanInfo { device: None, problem: None },
            vec![Capset { id: 1, versions: vec![vec![0; 8]] }],
        );
        let (kind, name, reason) = (String::new(), Some(String::new()), String::new());
        let info = RendererInfo { kind, name, gpu: None, reason, vulkan };
        Event::Started(Capabilities { info, capsets })
    };
    let refusal = || Event::Done(Outcome::Refused(String::new()));
    events.send_blocking(&started())?;
    loop {
        let event = match requests.receive_blocking()? {
            Request::CreateFence { timeline, id } => {
                events.queue(&Event::Fence { timeline, id })?;
                Event::Done(Outcome::Done)
            }
            Request::CreateResource { texture, .. } if texture.size.width == 3 => refusal(),
            Request::ReadPixels { area, .. } if area.x == 1 => refusal(),
            Request::Submit { stream, .. } => match stream.0.first() {
                Some(1) => Event::Failed("\n".into()),
                Some(2) => started(),
                Some(3) => {
                    events.queue(&Event::Fence { timeline: Timeline::Global, id: u32::MAX / 2 })?;
                    refusal()
                }
                Some(4) => {
                    (0..50).try_for_each(|_| events.queue(&Event::Done(Outcome::Done)))?;
                    started()
                }
                _ => Event::Done(Outcome::Done),
            },
            _ => Event::Done(Outcome::Done),
        };
        events.send_blocking(&event)?;
    }
}
