//! Moving running VMs between a host's GPUs and its CPU, on the host of `host_gpus`.

use std::path::Path;
use std::process::Output;

use virtgpud_test_streams::Scene;

use crate::gpu_faults::set_bound;
use crate::host_gpus::{GPUS, gpus, on_host_with_gpus, spawn};
use crate::support::{Backend, stderr, stdout, virtgpud, wait_until};
use crate::vmm::command::*;
use crate::vmm::program::{Program, plain_halves, plain_picture};
use crate::vmm::{Flavour, Vm};

/// The list of VMs that the backends of one test share with its commands.
const LIST: &str = "/run/moving-vms";

/// A VM whose guest has read what it is offered, and has a program in the middle of its scene.
struct Machine {
    backend: Backend,
    vm: Vm,
    program: Program,
}

impl Machine {
    fn start(options: &str) -> Self {
        let backend =
            spawn(options, |run| run.env("VIRTGPUD_LIST_DIR", LIST)).ready("waiting for a VMM");
        let mut vm = Vm::connect(&backend, Flavour::Qemu);
        vm.ask(capset(CAPSET_VIRGL2, 2));
        let program = Program::start(&mut vm, 1);
        vm.run([program.submit(&plain_halves().0)]);
        Self { backend, vm, program }
    }

    fn place(&self) -> Option<String> {
        self.backend.status()["renderer"]["gpu"].as_str().map(String::from)
    }

    fn wait_for_place(&self, place: Option<&str>) {
        wait_until("it has moved", || self.place().as_deref() == place);
    }

    fn rebind(&self, options: &str) -> Output {
        self.backend
            .run(&["rebind"].into_iter().chain(options.split_whitespace()).collect::<Vec<_>>())
    }

    fn finish_scene(&mut self) {
        self.vm.run([self.program.submit(&plain_halves().1)]);
        self.program.picture(&self.backend, &mut self.vm).equals(&plain_picture()).unwrap();
        assert_eq!(self.backend.figure("/device/gpu_resets"), 0);
    }
}

fn run(words: &str) -> Output {
    virtgpud().env("VIRTGPUD_LIST_DIR", LIST).args(words.split(' ')).output().unwrap()
}

#[test]
#[ignore = "long; run scripts/test long"]
fn scenes_go_on_across_two_gpus_and_the_cpu() {
    on_host_with_gpus(|| {
        let mut machine = Machine::start("--common-features");
        let offered = machine.vm.ask(capset(CAPSET_VIRGL2, 2)).body;
        let tour = [
            ("--gpu 00:10.0", Some(GPUS[1])),
            ("--renderer software", None),
            ("--renderer gpu", Some(GPUS[0])),
        ];
        for (context, (options, place)) in (2..).zip(tour) {
            let Machine { backend, vm, .. } = &mut machine;
            let program = Program::start(vm, context);
            vm.run([program.submit(&Scene::shadowed(context.into()).stream())]);
            let picture = program.picture(backend, vm);
            stdout(machine.rebind(options));
            assert_eq!(machine.place().as_deref(), place);
            program.picture(&machine.backend, &mut machine.vm).equals(&picture).unwrap();
            let loads = [0, 1].map(|index| gpus()[index]["vms"].as_array().unwrap().len());
            assert_eq!(loads, GPUS.map(|gpu| usize::from(place == Some(gpu))));
        }
        machine.finish_scene();
        assert_eq!(machine.vm.ask(capset(CAPSET_VIRGL2, 2)).body, offered);

        let mut rich = Machine::start("--renderer software");
        let refusal = stderr(rich.rebind("--gpu 00:10.0"), 1);
        println!("{refusal}");
        assert!(
            refusal.contains("lacks what the guest was offered: ")
                && refusal.contains("--common-features")
        );
        rich.finish_scene();
    });
}

#[test]
#[ignore = "long; run scripts/test long"]
fn a_vm_that_has_overflowed_moves_to_a_gpu_when_one_has_room() {
    on_host_with_gpus(|| {
        let [_first, second, mut third] = [(); 3].map(|()| Machine::start("--vms-per-gpu 1"));
        assert_eq!([second.place().as_deref(), third.place().as_deref()], [Some(GPUS[1]), None]);
        drop(second);
        third.wait_for_place(Some(GPUS[1]));
        third.finish_scene();
    });
}

#[test]
#[ignore = "long; run scripts/test long"]
fn a_drained_gpu_is_emptied_and_kept_empty() {
    on_host_with_gpus(|| {
        let options = "--vms-per-gpu 2 --common-features";
        let mut pinned = Machine::start(&format!("{options} --name pinned --gpu {}", GPUS[0]));
        let _neighbour = Machine::start(options);
        let mut listed = Machine::start(&format!("{options} --name listed"));
        assert_eq!(listed.place().as_deref(), Some(GPUS[0]));

        let output = run("gpus drain 00:01.0");
        assert!(String::from_utf8_lossy(&output.stdout).contains("listed (process"), "{output:?}");
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(
            complaint.contains("its GPU by name") && complaint.contains("still has pinned"),
            "{complaint}"
        );
        assert_eq!((output.status.code(), listed.place().as_deref()), (Some(1), Some(GPUS[1])));
        stdout(pinned.rebind("--renderer auto"));
        assert_eq!(pinned.place(), None, "the other GPU is full");
        assert!(stdout(run("gpus drain 00:01.0")).contains("is empty"));
        assert!(gpus()[0]["drained"] == true, "root's mark holds for other lists too");
        assert!(stderr(pinned.rebind("--gpu 00:01.0"), 1).contains("it is drained"));

        // Nothing holds the GPU, and a VM comes back once it is there again.
        set_bound(GPUS[0], "unbind");
        set_bound(GPUS[0], "bind");
        stdout(run("gpus undrain 00:01.0"));
        pinned.wait_for_place(Some(GPUS[0]));
        pinned.finish_scene();
        listed.finish_scene();

        // A VM that the command cannot reach leaves by itself.
        stdout(
            virtgpud()
                .env("VIRTGPUD_LIST_DIR", "/run/other-vms")
                .args(["gpus", "drain", GPUS[0]])
                .output()
                .unwrap(),
        );
        assert!(
            pinned.place().is_none()
                && !Path::new(LIST).join(format!("{}.drained", GPUS[0])).exists()
        );
    });
}

#[test]
#[ignore = "long; run scripts/test long"]
fn a_vm_that_waits_for_its_lost_gpu_can_be_sent_elsewhere() {
    on_host_with_gpus(|| {
        let mut machine = Machine::start(&format!("--gpu {}", GPUS[1]));
        set_bound(GPUS[1], "unbind");
        machine.vm.ask(submit(1, &[]).fenced(1));
        wait_until("it waits", || {
            machine.backend.log().contains("did not start: cannot render on")
        });
        stdout(machine.rebind("--renderer software"));
        let program = Program::start(&mut machine.vm, 2);
        machine.vm.run([program.submit(&Scene::plain().stream())]);
        program.picture(&machine.backend, &mut machine.vm).equals(&plain_picture()).unwrap();
    });
}

#[test]
#[ignore = "long; run scripts/test long"]
fn a_vulkan_program_keeps_the_vm_where_it_is_until_it_ends() {
    on_host_with_gpus(|| {
        let (backend, mut vm) = Vm::start("--renderer software");
        vm.vmm.offer_shared_memory();
        vm.run([create_vulkan_context(1), host_blob(1, 4, 4096)]);
        let rebind = || backend.run(&["rebind", "--renderer", "gpu"]);
        assert!(stderr(rebind(), 1).contains(r#"Vulkan programs cannot move; end "test" first"#));
        vm.run([destroy_context(1)]);
        assert!(stderr(rebind(), 1).contains("still holds memory of a Vulkan program"));
        vm.run([unref(4)]);
        stdout(rebind());
        assert!(backend.status()["processes"]["vulkan_renderer"]["pid"].is_null());
        assert_eq!(vm.ask(create_vulkan_context(1)).code, UNSPECIFIED, "this GPU has no Vulkan");
    });
}
