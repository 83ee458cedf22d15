//! Host GPUs that cannot be used or are lost, and the self-test that finds out.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::host_gpus::{GPUS, draw, on_host_with_gpus, spawn};
use crate::support::{Backend, Picture, stdout, virtgpud, wait_until};
use crate::vmm::Vm;
use crate::vmm::command::*;

pub fn set_bound(gpu: &str, verb: &str) {
    fs::write(format!("/sys/bus/pci/drivers/virtio-pci/{verb}"), gpu).unwrap();
}

/// Waits until the renderer is on `place`, and draws there as a restarted compositor would.
fn expect_move(backend: &Backend, vm: &mut Vm, place: Option<&str>, id: u32) {
    let resets = backend.figure("/device/gpu_resets");
    // The loss of an idle GPU shows at its next use.
    vm.ask(create_context(100 + id));
    wait_until("it has moved", || {
        let status = backend.status();
        status["renderer"]["gpu"].as_str() == place && status["device"]["gpu_resets"] != resets
    });
    vm.run([create_context(id), create_3d(id, 100, 80), attach_resource(id, id)]);
    vm.run([clear(id, id, id * 0x102030).fenced(2)]);
    vm.flip(0, id, 100, 80);
    backend.screenshot().equals(&Picture::solid(100, 80, id * 0x102030)).unwrap();
}

#[test]
#[ignore = "long; run scripts/test long"]
fn a_lost_gpu_is_replaced_by_another_and_then_by_software() {
    on_host_with_gpus(|| {
        let (backend, mut vm) = Vm::start("--no-vulkan --name moving");
        assert_eq!(backend.status()["renderer"]["gpu"], GPUS[0]);
        draw(&mut vm, 0);
        for (id, (lost, next)) in (3..).zip([(GPUS[0], Some(GPUS[1])), (GPUS[1], None)]) {
            assert!(stdout(virtgpud().arg("gpus").output().unwrap()).contains("moving (process"));
            set_bound(lost, "unbind");
            expect_move(&backend, &mut vm, next, id);
        }
        assert_eq!(backend.status()["renderer"]["kind"], "software");
        assert!(backend.log().contains("the renderer is now software"));
    });
}

#[test]
#[ignore = "long; run scripts/test long"]
fn a_named_gpu_is_waited_for() {
    on_host_with_gpus(|| {
        let (backend, mut vm) = Vm::start(&format!("--no-vulkan --gpu {}", GPUS[1]));
        let picture = draw(&mut vm, 0);
        backend.screenshot().equals(&picture).unwrap();
        set_bound(GPUS[1], "unbind");
        vm.ask(submit(1, &[]).fenced(1));
        wait_until("it says why", || backend.log().contains("did not start: cannot render on"));
        let stale = backend.run(&["screenshot", "-"]);
        Picture::from_png(&stale.stdout).equals(&picture).unwrap();
        set_bound(GPUS[1], "bind");
        wait_until("it is back", || backend.status()["processes"]["renderer"]["pid"].is_u64());
        vm.run([create_context(3), create_3d(3, 64, 64), attach_resource(3, 3)]);
        vm.run([clear(3, 3, 0x4080c0).fenced(2)]);
        vm.flip(0, 3, 64, 64);
        backend.screenshot().equals(&Picture::solid(64, 64, 0x4080c0)).unwrap();
        assert_eq!(backend.status()["renderer"]["gpu"], GPUS[1]);
    });
}

#[test]
#[ignore = "long; run scripts/test long"]
fn auto_says_why_it_falls_back_from_a_gpu() {
    on_host_with_gpus(|| {
        fs::copy(env!("CARGO_BIN_EXE_virtgpud"), "/dev/shm/virtgpud").unwrap();
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::chown(folder.path(), Some(65534), None).unwrap();
        let mut stranger = Command::new("/dev/shm/virtgpud");
        stranger.uid(65534).args(["--config=/dev/null", "--socket-path=gpu.sock", "--no-vulkan"]);
        let log = Backend::spawn(&mut stranger, folder).ready("waiting for a VMM").log();
        let warning = log.lines().find(|line| line.contains("WARN  3D is rendered on the CPU"));
        assert!(warning.is_some_and(|line| line.contains("user 65534 may not open")), "{log}");

        let usual = Path::new("/usr/lib/x86_64-linux-gnu/dri/virtio_gpu_dri.so");
        for (folder, kind) in [("/opt/amdgpu/lib", "gpu"), ("/opt/other", "software")] {
            let driver = Path::new(folder).join("virtio_gpu_dri.so");
            fs::create_dir_all(folder).and_then(|()| fs::copy(usual, &driver)).unwrap();
            fs::remove_file(usual)
                .and_then(|()| std::os::unix::fs::symlink(driver, usual))
                .unwrap();
            let backend = spawn("", |run| run).ready("waiting for a VMM");
            assert_eq!(backend.status()["renderer"]["kind"], kind);
            assert_eq!(backend.log().contains("only outside the sandbox"), kind == "software");
        }
        let doctor = virtgpud().arg("doctor").output().unwrap().stdout;
        assert!(String::from_utf8_lossy(&doctor).contains("warn  GPUs"));
    });
}

#[test]
#[ignore = "long; run scripts/test long"]
fn the_selftest_passes_on_each_gpu() {
    on_host_with_gpus(|| {
        let output = virtgpud().args(["selftest", "--json"]).output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        let skipped = |renderer: &Value| {
            let checks = renderer["checks"].as_array().unwrap().iter();
            let others = checks.filter(|check| check["outcome"] != "passed");
            others.map(|check| format!("{} {}", check["outcome"], check["name"])).collect()
        };
        let found: Vec<Vec<String>> =
            report["renderers"].as_array().unwrap().iter().map(skipped).collect();
        let on_a_gpu = vec!["vulkan", "buffers", "vfio-vulkan", "vfio-buffers"];
        let expected =
            [on_a_gpu.clone(), on_a_gpu, vec!["start"], vec!["tiles", "dma-buf"]].map(|names| {
                names.iter().map(|name| format!(r#""skipped" "{name}""#)).collect::<Vec<_>>()
            });
        assert_eq!(found, expected, "{report:#}");
        assert!(output.status.success());
    });
}
