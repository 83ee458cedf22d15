//! A balloon, virtio-mem and an IOMMU beside the GPU that `virtgpud qemu` chooses for them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde_json::json;

use crate::harness::own_vm::OwnVm;
use crate::harness::{Guest, IMAGE};
use crate::scene::{self, frame_number, from_frame};
use crate::support::{descriptors, family, wait_until};

const DEVICES: &str = "-m 1G,maxmem=2G -device intel-iommu -device virtio-balloon-pci \
    -object memory-backend-memfd,id=more,size=512M,share=on \
    -device virtio-mem-pci,memdev=more,requested-size=256M";

/// How much of the host's memory the guest's RAM takes, in MiB.
fn ram_on_host(guest: &Guest) -> u64 {
    let is_qemu = |pid: &u32| {
        fs::read(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|line| String::from_utf8_lossy(&line).contains("virtgpud-ram"))
    };
    let qemu = family(guest.backend.process.0.id()).into_iter().find(is_qemu).unwrap();
    let is_ram = |file: &&PathBuf| {
        fs::read_link(file).is_ok_and(|name| name.to_string_lossy().contains("memory-backend"))
    };
    let files = descriptors(qemu);
    let blocks = files.iter().filter(is_ram).map(|file| fs::metadata(file).unwrap().blocks());
    (blocks.sum::<u64>() * 512) >> 20
}

#[test]
#[ignore = "long; run scripts/test long"]
fn all_three_work_while_the_gpu_draws() {
    let options = "--renderer software";
    let mut guest = OwnVm { options, qemu: DEVICES, new_qemu: true, image: &IMAGE }.boot();
    let domain = guest.run("cat /sys/class/drm/card0/device/iommu_group/type");
    assert!(domain.starts_with("DMA"), "the IOMMU translates nothing: {domain}");

    // virtio-mem's memory lies above 4 GiB, where Linux looks first, so the scene's buffers go there.
    guest.run("echo online_kernel >/sys/devices/system/memory/auto_online_blocks");
    guest.run("modprobe -a virtio_mem virtio_balloon");
    guest.wait_for("grep -A20 'zone *Normal' /proc/zoneinfo | grep 'present *65536$'");
    scene::start(&mut guest);

    guest.run("dd if=/dev/zero of=/dev/shm/ballast bs=1M count=400; rm /dev/shm/ballast");
    let before = ram_on_host(&guest);
    guest.qmp_with("balloon", json!({ "value": 128 << 20 }));
    wait_until("the host has memory back", || ram_on_host(&guest) + 200 < before);
    let frame = frame_number(&guest.backend.screenshot()).unwrap();
    guest.wait_for_screen(from_frame(frame + 10));
}
