//! Host GPUs. The host is a guest with two of our GPUs, and so with real render nodes, GBM and dma-bufs.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use virtgpud_virgl::command::Command::PipeResourceSetType;
use virtgpud_virgl::command::stream;
use virtgpud_virgl::fields::{BlobPicture, ResourceId};

use crate::harness::{HEADLESS, SHARE, Setup, VULKAN_IMAGE, nested};
use crate::support::{
    Backend, Picture, Process, SOURCE, signal, stderr, stdout, virtgpud, wait_until,
};
use crate::vmm::command::*;
use crate::vmm::venus::{ALLOCATE, BYTES, COLOUR, FILL, MAKE_DEVICE};
use crate::vmm::{Flavour, Vm};

const NODES: [&str; 2] = ["/dev/dri/renderD128", "/dev/dri/renderD129"];
pub const GPUS: [&str; 2] = ["0000:00:01.0", "0000:00:10.0"];
/// A display device without 3D.
const SPARE: &str = "0000:00:11.0";
const WHOLE: Rect = [0, 0, 100, 80];

pub fn on_host_with_gpus(test: impl FnOnce()) {
    on_host_with(&["vfio_pci", "vfio_iommu_type1"], test);
}

/// The host has no GPU, and the libraries of the guest's image in place of ours.
fn on_host_with_new_mesa(test: impl FnOnce()) {
    if nested::is_inside() {
        return test();
    }
    let mut host =
        nested::boot(Setup { backend: "--renderer 2d", image: &VULKAN_IMAGE, ..HEADLESS });
    host.run("mount --bind /usr /host/usr && chroot /host /sbin/ldconfig");
    host.repeat_test();
}

fn on_host_with(modules: &[&str], test: impl FnOnce()) {
    if nested::is_inside() {
        return test();
    }
    let second = Backend::start("--renderer software --no-vulkan");
    let qemu = format!(
        "-device intel-iommu -device bochs-display,addr=0x11 \
         -chardev socket,id=second,path={} -device vhost-user-gpu-pci,chardev=second,addr=0x10",
        second.path("gpu.sock").display()
    );
    let backend = "--renderer software --no-vulkan";
    let mut host =
        nested::boot(Setup { backend, qemu: &qemu, kernel: "intel_iommu=on", ..HEADLESS });
    host.run(&format!("modprobe --all {}", modules.join(" ")));
    host.repeat_test();
}

pub fn gpus() -> Vec<Value> {
    let list: Value =
        serde_json::from_str(&stdout(virtgpud().args(["gpus", "--json"]).output().unwrap()))
            .unwrap();
    list["gpus"].as_array().unwrap().clone()
}

/// A backend that is not waited for.
pub fn spawn(options: &str, prepare: impl FnOnce(&mut Command) -> &mut Command) -> Backend {
    let mut command = virtgpud();
    command.args(["--socket-path", "gpu.sock", "--control", "control.sock", "--no-vulkan"]);
    Backend::spawn(prepare(command.args(options.split_whitespace())), tempfile::tempdir().unwrap())
}

#[track_caller]
fn assert_refused(
    options: &str,
    prepare: impl FnOnce(&mut Command) -> &mut Command,
    complaint: &str,
) {
    let mut backend = spawn(options, prepare);
    assert_eq!(backend.process.wait().code(), Some(1), "{options}");
    assert!(backend.log().contains(complaint), "{options}");
}

/// Draws into resource 1 with OpenGL and shows it.
pub fn draw(vm: &mut Vm, flags: u32) -> Picture {
    let picture = Picture::pattern(100, 80, 1);
    vm.run([
        create_context(1),
        create_3d(1, 100, 80).with(10, flags),
        create_3d(2, 100, 80).with(10, flags),
    ]);
    vm.back(2, 100, 80);
    vm.paint(2, 0, 0, &picture);
    vm.run([attach_resource(1, 1), attach_resource(1, 2), transfer_3d(true, 1, 2, WHOLE, 0)]);
    vm.run([copy(1, 2, 1, 100, 80).fenced(1)]);
    vm.flip(0, 1, 100, 80);
    picture
}

#[test]
#[ignore = "long; run scripts/test long"]
fn the_named_gpu_is_used_or_the_cause_is_given() {
    on_host_with_gpus(|| {
        let backend = Backend::start(&format!("--render-node {}", NODES[1]));
        let renderer = &backend.status()["renderer"];
        assert_eq!([&renderer["kind"], &renderer["gpu"]], ["gpu", GPUS[1]]);
        assert!(renderer["vulkan"]["device"].is_null(), "lavapipe must not stand in for the GPU");
        let mut vm = Vm::connect(&backend, Flavour::Qemu);
        let picture = draw(&mut vm, 0);
        backend.screenshot().equals(&picture).unwrap();
        let files = fs::read_dir(format!("/proc/{}/fd", backend.child("renderer"))).unwrap();
        let files: Vec<_> =
            files.filter_map(|file| fs::read_link(file.unwrap().path()).ok()).collect();
        assert_eq!(NODES.map(|node| files.contains(&node.into())), [false, true]);

        let software = Backend::start("--renderer software --no-vulkan");
        assert!(
            software.status()["renderer"]["name"]
                .as_str()
                .unwrap()
                .to_lowercase()
                .starts_with("llvmpipe")
        );
        assert!(
            stdout(virtgpud().arg("--print-capabilities").output().unwrap())
                .contains("render-node")
        );

        assert_refused(
            "--render-node /dev/dri/card0",
            |run| run,
            "that GPU's is /dev/dri/renderD128",
        );
        assert_refused("--render-node /dev/null", |run| run, "not a render node");
        assert_refused("--render-node /dev/dri/renderD150", |run| run, "No such file");
        assert_refused("--gpu 00:11.0", |run| run, "no kernel driver");
        assert_refused(
            "--gpu 00:10.0",
            |run| run.env("MESA_LOADER_DRIVER_OVERRIDE", "kms_swrast"),
            "fell back",
        );
        let vendors = "__EGL_VENDOR_LIBRARY_FILENAMES";
        assert_refused("--renderer gpu", |run| run.env(vendors, "/nonexistent"), "install");
        let vendor = json!({ "file_format_version": "1.0.0", "ICD": { "library_path": SHARE.join("crashing-driver.so") } });
        fs::write("/run/vendor.json", vendor.to_string()).unwrap();
        assert_refused(
            "--renderer gpu",
            |run| run.env(vendors, "/run/vendor.json"),
            "crashed with signal",
        );

        fs::copy(env!("CARGO_BIN_EXE_virtgpud"), "/dev/shm/virtgpud").unwrap();
        let mut stranger = Command::new("/dev/shm/virtgpud");
        stranger.uid(65534).args([
            "--config=/dev/null",
            "--socket-path=/dev/shm/gpu.sock",
            "--render-node",
            NODES[0],
        ]);
        assert!(stderr(stranger.output().unwrap(), 1).contains("join the group"));
    });
}

#[test]
#[ignore = "long; run scripts/test long"]
fn the_pool_spreads_overflows_and_recovers() {
    on_host_with_gpus(|| {
        let starting =
            [0, 1, 2].map(|index| spawn(&format!("--vms-per-gpu 1 --name vm{index}"), |run| run));
        let mut backends = starting.map(|backend| backend.ready("waiting for a VMM"));
        backends.sort_by_cached_key(|backend| backend.status()["renderer"]["gpu"].to_string());
        let statuses = backends.each_ref().map(Backend::status);
        let places = statuses.each_ref().map(|status| status["renderer"]["gpu"].as_str());
        assert_eq!(places, [Some(GPUS[0]), Some(GPUS[1]), None]);
        assert_eq!(statuses[2]["renderer"]["kind"], "software");
        assert!(backends[2].log().contains("it is full, at --vms-per-gpu 1"));
        for ((gpu, status), node) in gpus().iter().zip(&statuses).zip(NODES) {
            assert_eq!(gpu["vms"], json!([{ "pid": status["pid"], "name": status["name"] }]));
            assert_eq!(
                [&gpu["pci_address"], &gpu["render_node"]],
                [&status["renderer"]["gpu"], &json!(node)]
            );
            assert!(
                gpu["works"] == true && gpu["name"].as_str().unwrap().starts_with("virgl"),
                "{gpu}"
            );
            assert!(gpu["passthrough"]["problems"].to_string().contains("in use"), "{gpu}");
        }
        assert_refused("--renderer gpu --vms-per-gpu 1", |run| run, "it is full");

        backends[1].process.signal(Signal::KILL);
        backends[1].process.wait();
        let next = Backend::start("--no-vulkan");
        assert_eq!(
            next.status()["renderer"]["gpu"],
            GPUS[1],
            "its lease is free, and it is the least loaded"
        );
    });
}

#[test]
#[ignore = "long; run scripts/test long"]
fn a_window_gets_dma_bufs_and_nothing_is_read_back_for_it() {
    on_host_with_gpus(|| {
        let (backend, mut vm) =
            Vm::start(&format!("--render-node {} --dmabuf --no-vulkan", NODES[0]));
        for y_0_top in [0, 1] {
            vm.vmm.reset();
            let mut window = vm.open_window(&[]);
            vm.show(0, 9, &Picture::solid(64, 64, 0x123456));
            window.wait_for(0, &Picture::solid(64, 64, 0x123456));
            let captures = backend.figure("/device/captures");
            let picture = draw(&mut vm, y_0_top);
            for flushes in 1..4 {
                window.wait_until(|window| window.dmabuf_updates >= flushes);
                vm.run([copy(1, 2, 1, 100, 80).fenced(1), flush(1, WHOLE)]);
            }
            assert_eq!(backend.figure("/device/captures"), captures);

            let (file, message) = window.dmabuf.as_ref().unwrap();
            assert_eq!(
                (message.len(), &message[..7], message[8]),
                (12, &[0, 0, 0, 100, 80, 100, 80][..], y_0_top)
            );
            let mut reader = Command::new(SHARE.join("read-dmabuf"));
            reader.arg(NODES[0]).args([5, 6, 7, 9].map(|word| message[word].to_string()));
            let pixels = crate::vmm::words_of(
                &reader.stdin(file.try_clone().unwrap()).output().unwrap().stdout,
            );
            let row = |y| if y_0_top == 1 { 79 - y } else { y };
            // The driver chooses the order of the channels.
            let colour = |pixel: u32| match &message[9].to_le_bytes() {
                b"XR24" | b"AR24" => pixel & 0xffffff,
                b"XB24" | b"AB24" => pixel.swap_bytes() >> 8,
                other => panic!("the format is {other:?}"),
            };
            Picture::draw(100, 80, |x, y| colour(pixels[(row(y) * 100 + x) as usize]))
                .equals(&picture)
                .unwrap();
            backend.screenshot().equals(&picture).unwrap();

            vm.flip(0, 9, 64, 64);
            window.wait_for(0, &Picture::solid(64, 64, 0x123456));
            assert!(window.dmabuf.is_none());
        }
    });
}

#[test]
#[ignore = "long; run scripts/test long"]
fn of_two_heads_in_one_buffer_the_second_gets_pixels() {
    on_host_with_gpus(|| {
        let (_backend, mut vm) = Vm::start("--renderer gpu --dmabuf --no-vulkan --heads 2");
        let (mut window, picture) = (vm.open_window(&[]), Picture::pattern(200, 80, 1));
        vm.show(0, 9, &Picture::solid(64, 64, 0x123456));
        window.wait_for(0, &Picture::solid(64, 64, 0x123456));
        vm.run([create_context(1), create_3d(1, 200, 80), attach_resource(1, 1)]);
        vm.back(1, 200, 80);
        vm.paint(1, 0, 0, &picture);
        let (both, right) = ([0, 0, 200, 80], [100, 0, 100, 80]);
        vm.run([transfer_3d(true, 1, 1, both, 0), set_scanout(0, 1, WHOLE)]);
        vm.run([set_scanout(1, 1, right), flush(1, both)]);
        window.wait_for(1, &picture.crop(right));
        window.wait_until(|window| window.dmabuf_updates > 0);
        assert_eq!(window.dmabuf.unwrap().1[..7], [0, 0, 0, 100, 80, 200, 80]);
    });
}

/// With udmabuf, lavapipe exports dma-bufs as a GPU's driver does, and llvmpipe imports them. The sandbox
/// hides that device.
#[test]
#[ignore = "long; run scripts/test long"]
fn opengl_draws_with_a_dma_buf_of_vulkan_also_in_its_next_renderer() {
    const SAMPLER_VIEW: u32 = 1 << 3;
    on_host_with_new_mesa(|| {
        let (backend, mut vm) = Vm::start("--renderer software --vulkan --sandbox off");
        vm.vmm.offer_shared_memory();
        vm.run([create_vulkan_context(1), create_context(2)]);
        vm.run([
            submit(1, &[MAKE_DEVICE, ALLOCATE].concat()),
            host_blob(1, 5, BYTES.into()).with(2, SHAREABLE).with(4, 4),
            attach_resource(2, 5),
        ]);
        let picture = BlobPicture {
            format: BGRX,
            bind: SAMPLER_VIEW,
            width: 64,
            height: 80,
            ..Default::default()
        };
        let planes = &[[256, 0]];
        vm.run([submit(
            2,
            &stream([PipeResourceSetType { blob: ResourceId(5), picture, planes }]),
        )]);
        vm.run([create_3d(6, 64, 80), attach_resource(2, 6)]);
        let check = |vm: &mut Vm, colour| {
            vm.run([copy(2, 5, 6, 64, 80).fenced(1)]);
            vm.flip(0, 6, 64, 80);
            backend.screenshot().equals(&Picture::solid(64, 80, colour)).unwrap();
        };
        check(&mut vm, 0);
        signal(backend.child("renderer"), Signal::ABORT);
        backend.wait_for_status("/device/gpu_resets", 1);
        stdout(backend.run(&["rebind"]));
        vm.run([submit(1, FILL).on_ring(1, 1)]);
        check(&mut vm, COLOUR);
        vm.run([scanout_blob(5, 64, 80, 256, 0), flush(5, [0, 0, 64, 80])]);
        backend.screenshot().equals(&Picture::solid(64, 80, COLOUR)).unwrap();
    });
}

#[test]
#[ignore = "long; run scripts/test long"]
fn a_spare_gpu_is_passed_through_beside_ours() {
    on_host_with_gpus(|| {
        let obstacles = || gpus()[2]["passthrough"]["problems"].to_string();
        assert!(obstacles().contains("not bound to vfio-pci"));
        fs::write(format!("/sys/bus/pci/devices/{SPARE}/driver_override"), "vfio-pci").unwrap();
        fs::write("/sys/bus/pci/drivers_probe", SPARE).unwrap();
        let spare = &gpus()[2];
        assert!(spare["passthrough"]["ready"] == true && spare["iommu_group"].is_u64(), "{spare}");
        assert_refused("--gpu 00:11.0", |run| run, "to be passed through");

        let backend = Backend::start("--renderer 2d");
        let config = fs::read_to_string(format!("{SOURCE}/qemu-configs/passthrough.cfg")).unwrap();
        fs::write(
            backend.path("vm.cfg"),
            config.replace("2G", "64M").replace("0000:01:00.0", SPARE),
        )
        .unwrap();
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.current_dir(backend.path("")).args(
            "-nodefaults -readconfig vm.cfg -display none -S -qmp unix:qmp.sock,server=on,wait=off"
                .split(' '),
        );
        let mut qemu = Process::start(&mut qemu);
        let mut qmp = crate::harness::Qmp::connect(&backend.path("qmp.sock"));
        let host = qmp.call(
            "qom-get",
            json!({ "path": "/machine/peripheral/whole-gpu", "property": "host" }),
        );
        assert_eq!(host.unwrap(), SPARE);
        assert!(qemu.is_running() && backend.status()["vmm"]["connected"] == true);
        wait_until("the GPU is in use", || obstacles().contains("in use by a VM"));
    });
}

#[test]
#[ignore = "long; run scripts/test long"]
fn vulkan_is_not_offered_unasked_where_kvm_cannot_map_a_gpus_memory() {
    on_host_with(&["kvm_amd"], || {
        let problem = |options| {
            let status = Backend::start(options).status();
            status["renderer"]["vulkan"]["problem"].as_str().unwrap_or_default().to_owned()
        };
        // Debian 13's kernel is too old for that.
        assert!(problem("").contains("KVM needs Linux 6.13"), "{}", problem(""));
        assert_eq!(problem("--renderer software"), "");
    });
}
