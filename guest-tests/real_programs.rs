//! Programs that people use, drawn once through virtgpud and once by the guest's own llvmpipe.
//!
//! `real-programs/` has what each one shows. Both pictures are left in cargo's `tmp` folder.

use std::fs;
use std::time::{Duration, Instant};

use crate::harness::{NEW_QEMU, Started, image};
use crate::support::{Picture, SOURCE, ensure};

const PACKAGES: &str = "blender,chromium,godot3-runner,libgtk-4-bin,mpv,qml-qt6,qml6-module-qtquick,\
    qml6-module-qtquick-window,qml6-module-qtqml-workerscript";
/// An emulated CPU may take minutes to start a program and compile its shaders.
const DEADLINE: Duration = Duration::from_secs(900);
/// The two llvmpipes are of different releases, and may round differently, also at the edges of shapes.
const MIN_PSNR: f64 = 45.0;
/// Each of the finished pictures has more colours than this, and no window that is still empty has.
const MIN_COLOURS: usize = 200;

/// The guest's OpenGL driver: the variable that chooses it, and how its renderer's name begins.
struct Driver {
    variable: &'static str,
    name: &'static str,
}

const OURS: Driver = Driver { variable: "LIBGL_ALWAYS_SOFTWARE=0", name: "virgl" };
const REFERENCE: Driver = Driver { variable: "LIBGL_ALWAYS_SOFTWARE=1", name: "llvmpipe" };

fn start() -> Started {
    image(&["--package", PACKAGES]);
    let qemu = NEW_QEMU.display();
    let guest = Started::new(&format!(
        "--qemu {qemu} --package {PACKAGES} --renderer software --memory 4G --desktop x11 --resolution 640x480"
    ));
    for file in fs::read_dir(format!("{SOURCE}/guest-tests/real-programs")).unwrap() {
        let file = file.unwrap();
        fs::copy(file.path(), guest.place.path("").join(file.file_name())).unwrap();
    }
    guest
}

/// Has `draw` make a picture with each driver, and checks that the two agree.
fn compare(draw: impl Fn(&Started, &Driver) -> Picture) {
    let guest = start();
    let [ours, reference] = [OURS, REFERENCE].map(|driver| {
        let picture = draw(&guest, &driver);
        let names_driver = format!("grep -q '{} (L' /tmp/log", driver.name);
        guest.exec(&format!(
            r#"timeout 60 sh -c "until {names_driver}; do sleep 1; done" || ! cat /tmp/log >&2"#
        ));
        picture.checked(&format!("-{}.png", driver.name), is_finished).unwrap()
    });
    let psnr = ours.psnr(&reference);
    println!("the pictures agree to {psnr:.1} dB");
    assert!(psnr >= MIN_PSNR);
}

fn is_finished(picture: &Picture) -> Result<(), String> {
    let colours = picture.count_colours();
    ensure(colours > MIN_COLOURS, || format!("it has only {colours} colours"))
}

/// Compares what a program shows in its window. It must print the name of its renderer.
fn compare_windows(program: &str) {
    compare(|guest, Driver { variable, .. }| {
        let pid = guest.exec(&format!("env {variable} {program} >/tmp/log 2>&1 & echo $!"));
        let began = Instant::now();
        let picture = loop {
            guest.ask("wait --stable 5s --timeout 10m");
            let picture = guest.wait_for_screen("", |_| Ok(()));
            match is_finished(&picture) {
                Ok(()) => break picture,
                Err(lack) => {
                    assert!(began.elapsed() < DEADLINE, "{lack}: {}", guest.exec("cat /tmp/log"))
                }
            }
        };
        guest.exec(&format!("kill {}", pid.trim()));
        guest
            .wait_for_screen("", |it| ensure(it.count(0) == it.pixels.len(), || "it stays".into()));
        picture
    });
}

#[test]
#[ignore = "long; run scripts/test programs"]
fn blender_renders_with_eevee() {
    compare(|guest, Driver { variable, name }| {
        let blender = "blender --background --factory-startup --python eevee.py";
        guest.exec(&format!(r#"{variable} {blender} -- "$PWD/{name}.png" >/tmp/log 2>&1"#));
        guest.place.picture(&format!("{name}.png"))
    });
}

#[test]
#[ignore = "long; run scripts/test programs"]
fn godot() {
    compare_windows(
        "stdbuf -oL godot3-runner --audio-driver Dummy --resolution 640x480 --position 0,0 --script godot.gd",
    );
}

#[test]
#[ignore = "long; run scripts/test programs"]
fn qt_quick() {
    compare_windows("QSG_INFO=1 /usr/lib/qt6/bin/qml quick.qml");
}

#[test]
#[ignore = "long; run scripts/test programs"]
fn gtk_4() {
    // GTK does not name its driver, and would fall back to cairo if that failed.
    compare_windows(
        "GSK_RENDERER=ngl GDK_DISABLE=vulkan GSK_DEBUG=renderer GTK_A11Y=none sh -c \
         '(until grep -q \"Using renderer .GskN*[Gg][Ll]Renderer\" /tmp/log; do sleep 1; done; glxinfo -B) & \
          exec gtk4-builder-tool preview gtk.ui'",
    );
}

/// mpv 0.40 leaves the padding of its scaler's weights uninitialised. Where that holds a NaN, either driver
/// draws black. `MALLOC_PERTURB_=255` has the C library hand out zeros.
#[test]
#[ignore = "long; run scripts/test programs"]
fn mpv() {
    compare_windows(
        "MALLOC_PERTURB_=255 mpv -v --vo=gpu --gpu-api=opengl --gpu-sw --load-scripts=no --no-osc \
         --geometry=640x480 av://lavfi:testsrc2=size=300x220:rate=1,loop=-1:size=1",
    );
}

#[test]
#[ignore = "long; run scripts/test programs"]
fn webgl_in_chromium() {
    compare_windows(
        "chromium --no-sandbox --test-type --ignore-gpu-blocklist --use-angle=gl --enable-logging=stderr --no-first-run \
         --user-data-dir=$(mktemp -d) --window-size=640,480 --window-position=0,0 --kiosk webgl.html",
    );
}
