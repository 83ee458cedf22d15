//! GNOME on Wayland, with PipeWire.

use super::{
    AS_WAYLAND_USER, Clipboard, check_files, check_resize, check_tone, page, resets, start_systemd,
    wait_for_login,
};
use crate::harness::own_vm::{OVMF, OwnVm};
use crate::harness::{GNOME_IMAGE, Guest};
use crate::heads::{TWO_HEADS, check_cursor};
use crate::support::{Picture, ensure, eventually, stdout};

const BACKGROUND: u32 = 0x204060;

fn has_background(screen: &Picture) -> Result<(), String> {
    let corner = screen.at(screen.width - 9, screen.height - 9);
    ensure(corner == BACKGROUND, || format!("the corner is {corner:06x}"))
}

/// Boots with more `options` for virtgpud, and waits for the desktop.
fn log_in(options: &str) -> Guest {
    let options = &format!("--desktop --renderer software {options}");
    let qemu = &format!("{OVMF} -m 3G -smp 2");
    let mut guest = OwnVm { options, qemu, new_qemu: true, image: &GNOME_IMAGE }.boot();
    start_systemd(
        &mut guest,
        &format!(
            r#"printf '[daemon]\nAutomaticLoginEnable=true\nAutomaticLogin=user\n' >/etc/gdm3/daemon.conf
               printf '%s\n' '[org.gnome.desktop.background]' "picture-options='none'" "primary-color='#{BACKGROUND:06x}'" \
                   '[org.gnome.desktop.session]' 'idle-delay=uint32 0' '[org.gnome.desktop.interface]' 'enable-animations=false' \
                   >/usr/share/glib-2.0/schemas/zz.gschema.override
               glib-compile-schemas /usr/share/glib-2.0/schemas"#
        ),
    );
    wait_for_login(&mut guest, &["systemd-logind", "gnome-shell", "gsd-color", "spice-vdagent"]);
    // GNOME starts in its overview.
    eventually(|| {
        stdout(guest.backend.run(&["key", "Escape"]));
        guest.backend.try_screenshot(&[])?.checked(".png", has_background)
    });
    assert!(
        guest
            .run(
                "loginctl show-session -p Type $(loginctl show-seat --value -p ActiveSession seat0)"
            )
            .ends_with("wayland")
    );

    guest
}

#[test]
#[ignore = "long; run scripts/test gnome"]
fn the_pointer_hits_its_pixel_on_two_monitors() {
    let guest = log_in(TWO_HEADS);
    guest.backend.wait_for_screen(&["--head", "1"], has_background);
    check_cursor(&guest);
}

#[test]
#[ignore = "long; run scripts/test gnome"]
fn the_desktop_and_an_editor_go_on_through_a_crash_a_hang_and_moves() {
    let display = "DISPLAY=:0 XAUTHORITY=$(ls /run/user/1000/.mutter-Xwaylandauth.*)";
    let mut guest = log_in(resets::OPTIONS);
    let editor = format!("{AS_WAYLAND_USER} gnome-text-editor --standalone");
    resets::check(&mut guest, &format!("{AS_WAYLAND_USER} {display}"), &editor);
    guest.wait_for(&format!("{AS_WAYLAND_USER} wl-paste | grep -x '{}'", resets::TEXT));
}

#[test]
#[ignore = "long; run scripts/test gnome"]
fn clipboard_resizing_files_and_sound() {
    let mut guest = log_in("--vnc 127.0.0.1:0 --web 127.0.0.1:0");
    let (copy, paste) = (
        format!("{AS_WAYLAND_USER} wl-copy --type"),
        format!("{AS_WAYLAND_USER} wl-paste --no-newline --type"),
    );
    Clipboard { copy: &copy, paste: &paste, text_type: "'text/plain;charset=utf-8'" }
        .check(&mut guest);
    check_resize(&guest, has_background);
    check_files(&mut guest);
    page::check(&mut guest, |guest| {
        guest.wait_for_screen(has_background);
        stdout(guest.backend.run(&["key", "alt+F2"]));
        guest.wait_for_screen(|screen| {
            let middle = screen.at(screen.width / 2, screen.height / 2);
            ensure(middle != BACKGROUND, || "there is no dialog to run a command".into())
        });
        [535, 420, 320, 28]
    });
    // PipeWire starts a new card 24 dB down.
    guest.wait_for(&format!("{AS_WAYLAND_USER} wpctl set-volume @DEFAULT_AUDIO_SINK@ 1"));
    check_tone(&mut guest, AS_WAYLAND_USER);
}
