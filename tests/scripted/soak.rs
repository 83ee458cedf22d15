//! A million commands leave nothing behind.

use crate::support::{Backend, Picture, inspectable, wait_until};
use crate::vmm::command::*;
use crate::vmm::{Flavour, Vm};

const ROUNDS: u32 = 1000;
const WHOLE: Rect = [0, 0, 100, 80];

/// A connection with a reset in its middle. Each driver leaves its resources and its context alive.
fn round(backend: &Backend, seed: u32) {
    let mut vm = Vm::connect(backend, Flavour::Qemu);
    for is_first in [true, false] {
        let mut window = vm.open_window(&[]);
        vm.show(0, 1, &Picture::pattern(100, 80, seed));
        window.wait_for(0, &Picture::pattern(100, 80, seed));
        vm.run([create_context(1), create_3d(2, 100, 80), attach_resource(1, 2)]);
        vm.run((10..60).flat_map(|id| {
            [
                create_3d(id, 16, 16),
                attach_backing(id, &[(1 << 20, 1024)]),
                attach_resource(1, id),
                transfer_3d(true, 1, id, [0, 0, 16, 16], 0),
                if id % 2 == 0 { unref(id) } else { detach_backing(id) },
                transfer_2d(1, WHOLE, 0),
                flush(1, WHOLE),
                clear(1, 2, seed).fenced(id.into()),
                set_scanout(0, 2, WHOLE),
                flush(2, WHOLE),
            ]
        }));
        window.wait_for(0, &Picture::solid(100, 80, seed));
        assert_eq!(vm.ask(unref(999)).code, BAD_RESOURCE);
        if is_first {
            vm.vmm.reset();
        }
    }
}

#[test]
#[ignore = "long; run scripts/test soak"]
fn a_million_commands_with_resets_and_reconnections() {
    let backend = Backend::start(&inspectable("--renderer software"));
    let is_idle = || backend.status()["vmm"]["connected"] == false;
    (0..10).for_each(|seed| round(&backend, seed));
    wait_until("the VMM is gone", is_idle);
    let before = backend.process.steady_usage();
    (0..ROUNDS).for_each(|seed| round(&backend, seed));
    let after = backend.process.wait_for_usage(before, 8.0);
    let [commands, resets] =
        ["commands", "resets"].map(|name| backend.figure(&format!("/device/{name}")));
    println!("{commands} commands, {resets} resets and reconnections: {before:.1?} to {after:.1?}");
    assert!(commands > 1_000_000 && resets > 2000);
}
