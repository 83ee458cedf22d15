//! KDE Plasma on Wayland.

use std::time::Duration;

use super::{AS_WAYLAND_USER, log_in_at_console, start_systemd};
use crate::harness::PLASMA_IMAGE;
use crate::harness::own_vm::OwnVm;
use crate::heads::{TWO_HEADS, check_cursor};
use crate::support::{Picture, ensure};

/// The wallpaper has many colours, and the dark screen before it has few.
fn has_wallpaper(screen: &Picture) -> Result<(), String> {
    let colours = screen.count_colours();
    ensure(colours > 1000, || format!("it has {colours} colours"))
}

#[test]
#[ignore = "long; run scripts/test plasma"]
fn two_monitors_show_the_desktop_and_the_pointer_hits_its_pixel() {
    let options = &format!("--desktop --renderer software {TWO_HEADS}");
    let mut guest =
        OwnVm { options, qemu: "-m 3G -smp 2", new_qemu: true, image: &PLASMA_IMAGE }.boot();
    guest.be_patient(Duration::from_secs(900));
    let login = log_in_at_console("startplasma-wayland");
    start_systemd(
        &mut guest,
        &format!(
            r"{login}
                   printf '[KSplash]\nEngine=none\nTheme=None\n' >/etc/xdg/ksplashrc
                   printf '[Daemon]\nAutolock=false\n' >/etc/xdg/kscreenlockerrc"
        ),
    );
    guest.run("until pidof plasmashell; do sleep 2; done");
    let ask_kwin = "busctl --user call org.kde.KWin /KWin org.kde.KWin supportInformation";
    guest.wait_for(&format!(
        "{AS_WAYLAND_USER} {ask_kwin} | grep -q 'OpenGL renderer string: virgl'"
    ));
    for head in ["0", "1"] {
        guest.backend.wait_for_screen(&["--head", head], has_wallpaper);
    }
    check_cursor(&guest);

    guest.run(&format!(
        "{AS_WAYLAND_USER} kscreen-doctor output.Virtual-1.position.0,768 output.Virtual-2.position.0,0"
    ));
    check_cursor(&guest);
}
