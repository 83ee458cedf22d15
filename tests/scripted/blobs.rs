//! Guest blobs, which heads show straight from the guest's pages.

use crate::bad_input::{assert_refused, set_scene, truncated};
use crate::support::{Backend, Picture};
use crate::vmm::command::*;
use crate::vmm::{Flavour, RAM_BYTES, Vm};

const WHOLE: Rect = [0, 0, 100, 80];

#[test]
fn a_blob_is_shown_as_it_was_at_the_flush() {
    let (backend, mut vm) = Vm::start("--renderer 2d");
    // Rows of 128 pixels, after 12 bytes, in two pieces that lie in the opposite order.
    let (size, split) = (12 + 512 * 80, 5000);
    let [second, first] = [size, size].map(|bytes| vm.vmm.ram.allocate(bytes.into()));
    let write = |vm: &Vm, seed| {
        let bytes =
            [&[0; 12], bytemuck::cast_slice(&Picture::pattern(128, 80, seed).pixels)].concat();
        vm.vmm.ram.write(first, &bytes[..split as usize]);
        vm.vmm.ram.write(second, &bytes[split as usize..]);
    };
    write(&vm, 1);
    let entries = [(first, split), (second, size - split)];
    vm.run([guest_blob(1, size.into(), &entries), scanout_blob(1, 100, 80, 512, 12)]);
    vm.run([transfer_2d(1, WHOLE, 0), flush(1, WHOLE).fenced(1)]);
    write(&vm, 2);
    let mut expected = Picture::pattern(100, 80, 1);
    backend.screenshot().equals(&expected).unwrap();

    vm.vmm.replace_memory();
    vm.run([
        detach_backing(1),
        flush(1, WHOLE),
        attach_backing(1, &entries),
        flush(1, [7, 9, 30, 40]),
    ]);
    expected.paste(7, 9, &Picture::pattern(100, 80, 2).crop([7, 9, 30, 40]));
    backend.screenshot().equals(&expected).unwrap();
    assert_eq!(
        [backend.figure("/device/transfer_bytes"), backend.figure("/device/memory_bytes")],
        [0, 0]
    );
}

#[test]
fn malformed_blob_commands() {
    let (backend, mut vm) = Vm::start("--renderer 2d");
    set_scene(&mut vm);
    let pages = [(1 << 20, 32000)];
    vm.run([guest_blob(4, 32000, &pages), guest_blob(5, 32000, &[])]);
    let show = scanout_blob(4, 100, 80, 400, 0);
    let cases = [
        (BAD_RESOURCE, guest_blob(0, 32000, &pages)),
        (BAD_RESOURCE, guest_blob(4, 32000, &pages)),
        (BAD_PARAMETER, guest_blob(9, 0, &pages)),
        (BAD_PARAMETER, guest_blob(9, 32001, &pages)),
        (BAD_PARAMETER, guest_blob(9, 32000, &pages).with(1, 3)),
        (BAD_PARAMETER, guest_blob(9, 32000, &pages).with(2, 8)),
        (BAD_PARAMETER, guest_blob(9, 32000, &pages).with(3, !0)),
        (UNSPECIFIED, guest_blob(9, 32000, &[(RAM_BYTES - 4096, 32000)])),
        (UNSPECIFIED, host_blob(1, 9, 4096)),
        (BAD_PARAMETER, attach_backing(5, &[(1 << 20, 4096)])),
        (BAD_PARAMETER, set_scanout(0, 4, WHOLE)),
        (BAD_PARAMETER, scanout_blob(1, 100, 80, 400, 0)),
        (BAD_RESOURCE, scanout_blob(9, 100, 80, 400, 0)),
        (BAD_PARAMETER, scanout_blob(4, 100, 80, 396, 0)),
        (BAD_PARAMETER, scanout_blob(4, 100, 80, 400, 4)),
        (BAD_PARAMETER, scanout_blob(4, 100, 0, 400, 0)),
        (BAD_PARAMETER, scanout_blob(4, !0 >> 2, !0, !0, !0)),
        (BAD_PARAMETER, show.clone().with(0, 1)),
        (BAD_SCANOUT, show.clone().with(4, 1)),
        (BAD_PARAMETER, show.clone().with(8, 5)),
        (BAD_RESOURCE, map_blob(4, 0)),
        (BAD_RESOURCE, unmap_blob(4)),
        truncated(show),
        truncated(guest_blob(9, 32000, &pages)),
    ];
    assert_refused(&backend, &mut vm, cases);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn the_log_says_once_why_cloud_hypervisor_has_no_3d() {
    let backend = Backend::start("--renderer software");
    drop(Vm::connect(&backend, Flavour::Qemu));
    assert!(!backend.log().contains("--vfio-user"));
    Vm::connect(&backend, Flavour::CloudHypervisor).vmm.reset();
    assert_eq!(backend.log().matches("--vfio-user").count(), 1);
}
