//! Serving one VMM after another on a vfio-user socket.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixListener;
use std::panic::{AssertUnwindSafe, catch_unwind};

use log::{info, warn};
use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_INFO_EVENTFD, VFIO_IRQ_SET_ACTION_TRIGGER, VFIO_IRQ_SET_DATA_EVENTFD,
    VFIO_PCI_CONFIG_REGION_INDEX, VFIO_PCI_MSIX_IRQ_INDEX, VFIO_PCI_NUM_IRQS, VFIO_PCI_NUM_REGIONS,
    VFIO_REGION_INFO_FLAG_READ, VFIO_REGION_INFO_FLAG_WRITE, vfio_region_info,
};
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion};

use super::function::{Device, Function};
use super::pci::{CONFIG_BYTES, MSIX_BAR, VIRTIO_BAR, vectors};
use crate::transport::pause_after_failed_accept;

pub fn serve<D: Device>(listener: UnixListener, function: &Function<D>) -> ! {
    let irqs = (0..VFIO_PCI_NUM_IRQS).map(|index| {
        let count = if index == VFIO_PCI_MSIX_IRQ_INDEX { vectors(D::QUEUES) as u32 } else { 0 };
        IrqInfo { index, flags: VFIO_IRQ_INFO_EVENTFD, count }
    });
    let regions = (0..VFIO_PCI_NUM_REGIONS).map(region).collect();
    let server = Server::from_owned_fd(listener.into(), true, irqs.collect(), regions);
    loop {
        // The crate panics at some malformed greetings. That is the end of one connection only.
        match catch_unwind(AssertUnwindSafe(|| server.run(&mut Connection(function)))) {
            Ok(Ok(())) => {}
            Ok(Err(vfio_user::Error::SocketAccept(error))) => pause_after_failed_accept(&error),
            Ok(Err(error)) => warn!("dropped the VMM from the {}: {error}", D::NAME),
            Err(_) => warn!("dropped a client that does not speak vfio-user"),
        }
        if function.disconnect() {
            info!("the VMM has disconnected from the {}", D::NAME);
        }
    }
}

fn region(index: u32) -> ServerRegion {
    let sizes = [MSIX_BAR, VIRTIO_BAR, (VFIO_PCI_CONFIG_REGION_INDEX, CONFIG_BYTES as u32)];
    let size = sizes.iter().find(|(known, _)| *known == index).map_or(0, |&(_, size)| size.into());
    let flags = if size > 0 { VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE } else { 0 };
    let argsz = size_of::<vfio_region_info>() as u32;
    let region_info = vfio_region_info { argsz, flags, index, size, ..Default::default() };
    ServerRegion { region_info, sparse_areas: Vec::new(), mmap_fd: None }
}

struct Connection<'a, D>(&'a Function<D>);

impl<D: Device> Connection<'_, D> {
    /// The crate does not say when a VMM has connected, so the first request does.
    fn function(&self) -> &Function<D> {
        if self.0.connect() {
            info!("a VMM has connected to the {}", D::NAME);
        }
        self.0
    }
}

/// No access to a register fails, since the short reply would hang cloud-hypervisor's vCPU.
impl<D: Device> ServerBackend for Connection<'_, D> {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        self.function().read(region, offset, data);
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        self.function().write(region, offset, data);
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        // QEMU also announces ROMs and memory that is not shared. Nothing of ours can lie there.
        let Some(file) = file.filter(|_| flags.contains(DmaMapFlags::READ_WRITE)) else {
            return Ok(());
        };
        self.function().change_memory(|memory| {
            virtgpud_memory::with_region(memory, address, size, file, offset)
        })
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        // VMMs and the crate differ on which flag means "all". It is the only one without a size.
        let is_all = size == 0 && !flags.is_empty();
        let range = if is_all {
            0..=u64::MAX
        } else {
            address..=address.saturating_add(size.saturating_sub(1))
        };
        self.function().change_memory(|memory| virtgpud_memory::without_regions(memory, range))
    }

    fn reset(&mut self) -> io::Result<()> {
        self.function().reset();
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        events: Vec<File>,
    ) -> io::Result<()> {
        if index != VFIO_PCI_MSIX_IRQ_INDEX || flags & VFIO_IRQ_SET_ACTION_TRIGGER == 0 {
            return Ok(());
        }
        let (start, count) = match count {
            0 => (0, vectors(D::QUEUES)),
            _ if flags & VFIO_IRQ_SET_DATA_EVENTFD != 0 => (start as usize, count as usize),
            _ => return Ok(()),
        };
        let mut events = events.into_iter();
        for vector in (start..vectors(D::QUEUES)).take(count) {
            self.function().set_vector(vector, events.next());
        }
        Ok(())
    }
}
