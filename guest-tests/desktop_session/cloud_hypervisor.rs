//! The agent on our own port, and sound, under cloud-hypervisor. Without KVM the guest is nested in an
//! emulated one, and too slow for more than a bare Xorg.

use rustix::process::Signal;

use super::{Clipboard, check_files, check_resize, check_tone};
use crate::harness::cloud_hypervisor::boot_desktop;
use crate::harness::nested::with_kvm;
use crate::harness::{DESKTOP_IMAGE, Guest};
use crate::support::{signal, stdout};

#[test]
#[ignore = "needs cloud-hypervisor, from CLOUD_HYPERVISOR or the PATH"]
fn clipboard_resizing_files_sound_and_the_power_key() {
    with_kvm(|| {
        let mut guest = boot_desktop(&DESKTOP_IMAGE, "--renderer 2d --vnc 127.0.0.1:0");
        guest.run("modprobe -a uinput virtio_snd; mkdir -p /home/user/Inbox /run/spice-vdagentd");
        guest.run(super::PLAIN_XORG);
        guest.spawn("xorg", "Xorg :0 -noreset -wr -extension GLX vt1");
        let port = guest.agent_port();
        guest.spawn("daemon", &format!("spice-vdagentd -x -X -s {port}"));
        guest.wait_for("DISPLAY=:0 xrandr && test -S /run/spice-vdagentd/spice-vdagent-sock");
        guest.spawn("agent", &format!("DISPLAY=:0 spice-vdagent -x -s {port} -f /home/user/Inbox"));
        guest.backend.wait_for_status("/agent", "connected");
        check_resize(&mut guest, |_| Ok(()));

        let xclip = |way| format!("DISPLAY=:0 xclip -selection clipboard {way} -target");
        let (copy, paste) = (format!("env {}", xclip("-in")), format!("env {}", xclip("-out")));
        let clipboard = Clipboard { copy: &copy, paste: &paste, text_type: "UTF8_STRING" };
        clipboard.check(&mut guest);
        check_files(&mut guest);
        signal(guest.backend.child("console"), Signal::KILL);
        guest.backend.wait_for_status("/agent", "connected");
        stdout(guest.backend.run_with_input(&["clipboard", "set"], b"again"));
        clipboard.wait_for(&mut guest, clipboard.text_type, b"again");
        check_tone(&mut guest, "");
        check_power_key(&mut guest);
    });
}

/// With no monitor to ask, the power button is a key.
fn check_power_key(guest: &mut Guest) {
    let keyboard = guest.input_node("keyboard");
    guest.run(&format!("exec 4<{keyboard}; head -c 24 <&4 | od -An -td2 -j16 -N6 >/tmp/key &"));
    stdout(guest.backend.run(&["power", "button"]));
    assert_eq!(guest.wait_for("xargs </tmp/key | grep ."), "1 116 1");
}
