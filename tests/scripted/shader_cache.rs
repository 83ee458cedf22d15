//! The folder in which the renderer keeps machine code.

use std::fs;
use std::path::Path;
use std::process::Command;

use virtgpud_test_streams::Scene;

use crate::support::{Backend, virtgpud, virtgpud_in_namespace};
use crate::vmm::program::{Program, plain_picture};
use crate::vmm::{Flavour, Vm};

/// Has the backend that `command` starts compile some shaders.
fn draw(command: &mut Command, cache: &Path, options: &str) -> Backend {
    command.args("--socket-path gpu.sock --control control.sock --renderer software".split(' '));
    command.args(options.split_whitespace());
    command.env("XDG_CACHE_HOME", cache).env_remove("MESA_SHADER_CACHE_DIR");
    let backend = Backend::spawn(command, tempfile::tempdir().unwrap()).ready("waiting for a VMM");
    let mut vm = Vm::connect(&backend, Flavour::Qemu);
    let program = Program::start(&mut vm, 1);
    vm.run([program.submit(&Scene::plain().stream()).fenced(1)]);
    program.picture(&backend, &mut vm).equals(&plain_picture()).unwrap();
    backend
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn only_a_vm_whose_name_is_its_own_has_one() {
    let cache = tempfile::tempdir().unwrap();
    for options in ["", "--name hidden --unlisted", "--name listed"] {
        draw(&mut virtgpud(), cache.path(), options);
    }
    let folders = fs::read_dir(cache.path().join("virtgpud/shaders")).unwrap();
    assert_eq!(folders.map(|it| it.unwrap().file_name()).collect::<Vec<_>>(), ["listed"]);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_full_disk_under_it_costs_the_guest_nothing() {
    const ON_A_FULL_DISK: &str = r#"mount -t tmpfs -o size=64k tmpfs "$XDG_CACHE_HOME" &&
        ! cat /dev/zero >"$XDG_CACHE_HOME/filler" 2>/dev/null && exec "$0" "$@""#;
    let cache = tempfile::tempdir().unwrap();
    let backend = draw(&mut virtgpud_in_namespace(ON_A_FULL_DISK), cache.path(), "--name vm");
    assert_eq!(backend.figure("/processes/renderer/failures"), 0);
    assert!(backend.log().contains("compiled shaders are not kept"));
}
