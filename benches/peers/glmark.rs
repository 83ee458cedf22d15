//! glmark2 in a guest, against vhost-device-gpu, and on the host.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::harness::{Guest, HEADLESS, NEW_QEMU, SHARE, Setup, Started, VFIO_USER, peers};
use crate::report::{Report, Target, in_turn};
use crate::support::{Backend, Picture, Process, ensure, stdout};
use crate::tight::{TIGHT, TightViewer};

const PEER: &str = "vhost-device-gpu";
pub const OPTIONS: &str = "--renderer software --resolution 1280x720 --exact-mode";
const SCENES: [&str; 5] = [
    "build:use-vbo=true",
    "texture:texture-filter=linear",
    "shading:shading=phong",
    "bump:bump-render=normals",
    "effect2d",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Peer,
    Window,
    Unwatched,
    Viewer,
    /// Unwatched too, under QEMU 11.1.
    VfioUser,
    Host,
}

impl Subject {
    /// The VM in which it is measured.
    pub fn setup(self) -> Setup<'static> {
        let qemu = "-global vhost-user-gpu.xres=1280 -global vhost-user-gpu.yres=720";
        if self == Self::VfioUser { VFIO_USER } else { Setup { qemu, ..HEADLESS } }
    }
}

fn arguments(seconds: f64) -> String {
    SCENES.map(|scene| format!("-b {scene}:duration={seconds}")).join(" ")
}

fn score(output: &str) -> f64 {
    assert!(output.contains("1280x720"), "{output}");
    output
        .split_once("glmark2 Score:")
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

fn on_host() -> f64 {
    let mut server = Command::new("Xvfb");
    let mut server = Process::start(
        server.args(["-displayfd", "1"]).stdout(Stdio::piped()).stderr(Stdio::null()),
    );
    let display =
        BufReader::new(server.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let mut glmark = Command::new("glmark2-es2");
    glmark.env("DISPLAY", format!(":{display}")).args(["--off-screen", "--size", "1280x720"]);
    score(&stdout(glmark.args(arguments(3.0).split(' ')).output().unwrap()))
}

fn start(subject: Subject) -> Backend {
    let ours = |options| {
        let folder = tempfile::tempdir().unwrap();
        Backend::start_on(subject.setup().transport(), folder, &format!("{OPTIONS} {options}"))
    };
    match subject {
        Subject::Unwatched => ours("--no-window"),
        Subject::Viewer => ours("--no-window --vnc 127.0.0.1:0 --insecure"),
        Subject::Window | Subject::VfioUser | Subject::Host => ours(""),
        Subject::Peer => peers::vhost_device_gpu(),
    }
}

/// Something large is lit, and it is not the console's grey text.
fn shows_a_scene(picture: &Picture) -> Result<(), String> {
    picture.has_size(1280, 720)?;
    let lit = picture.pixels.len() - picture.count(0);
    ensure(lit > 15_000 && picture.count(0xaaaaaa) < lit / 10, || "there is no scene".into())
}

/// The score, and the frames a second that reached the consumer.
fn run(subject: Subject) -> [f64; 2] {
    if subject == Subject::Host { [on_host(), 0.0] } else { in_guest(start(subject), subject) }
}

pub fn in_guest(backend: Backend, subject: Subject) -> [f64; 2] {
    crate::build_library("only-720p", &SHARE);
    let mut guest = Guest::launch_beside(backend, subject.setup()).booted();
    let glmark = |seconds| {
        format!(
            "LD_PRELOAD=/run/virtgpud/only-720p.so glmark2-es2-drm --visual-config alpha=0 {}",
            arguments(seconds)
        )
    };
    // The first run fills the caches, and is where the picture is checked.
    guest.spawn("warm", &glmark(1.0));
    match subject {
        Subject::Peer | Subject::Window => guest.wait_for_screendump(0, shows_a_scene),
        _ => guest.wait_for_screen(shows_a_scene),
    };
    guest.wait_for("grep -q Score /tmp/warm.log");

    let (is_over, mut viewer) = (AtomicBool::new(false), None);
    if subject == Subject::Viewer {
        viewer = Some(TightViewer::connect(&guest.backend.vnc_address(0), &TIGHT));
    }
    let published = |guest: &Guest| {
        if subject == Subject::Peer { 0 } else { guest.backend.figure("/heads/0/frames") }
    };
    std::thread::scope(|scope| {
        let updates = viewer.as_mut().map(|viewer| scope.spawn(|| watch(viewer, &is_over)));
        let before = published(&guest);
        let score = score(&guest.run(&glmark(3.0)));
        let frames = published(&guest) - before;
        is_over.store(true, SeqCst);
        guest.run("echo over >/dev/tty1");
        let frames = updates.map_or(frames, |updates| updates.join().unwrap());
        [score, frames as f64 / (3 * SCENES.len()) as f64]
    })
}

/// Counts updates. One a second is decoded, and most of those must show a scene.
fn watch(viewer: &mut TightViewer, is_over: &AtomicBool) -> u64 {
    let (mut updates, mut scenes, mut checked) = (0, 0, Instant::now());
    while !is_over.load(SeqCst) {
        viewer.decodes = checked.elapsed() > Duration::from_secs(1);
        viewer.update();
        updates += 1;
        if viewer.decodes {
            scenes += u32::from(shows_a_scene(&viewer.rfb.picture).is_ok());
            checked = Instant::now();
        }
    }
    assert!(scenes >= 10, "the viewer saw a scene only {scenes} times");
    updates
}

pub fn measure(report: &mut Report) {
    use Subject::*;
    let [[peer, _], [window, delivered], [unwatched, _], [viewer, seen], [vfio_user, _], [host, _]] =
        in_turn(3, [Peer, Window, Unwatched, Viewer, VfioUser, Host], run);
    report.compare("glmark2, frames to QEMU", &window, (PEER, &peer), Target::AtLeast(1.9));
    report.compare(
        "glmark2, frames to QEMU",
        &window,
        ("virtgpud unwatched", &unwatched),
        Target::AtLeast(0.85),
    );
    report.compare("glmark2, with a Tight viewer", &viewer, (PEER, &peer), Target::AtLeast(1.7));
    report.figure("glmark2, unwatched, over vfio-user under QEMU 11.1", &vfio_user, None);
    report.figure("glmark2: frames a second to QEMU", &delivered, None);
    report.figure("glmark2: frames a second to the viewer", &seen, Some(Target::AtLeast(30.0)));
    report.figure("Limit: glmark2 on the host, off screen", &host, None);
}

/// The same guest, with a window under weston, on each of its two OpenGL drivers.
pub fn measure_zink(report: &mut Report) {
    let in_window = |driver| {
        let qemu = NEW_QEMU.display();
        let guest = Started::new(&format!(
            "--qemu {qemu} {OPTIONS} --desktop wayland --vulkan --gl {driver}"
        ));
        let glmark = |seconds| format!("glmark2-es2-wayland --fullscreen {}", arguments(seconds));
        let mut warming = Process::start(guest.script("", &glmark(2.0)).stdout(Stdio::null()));
        guest.wait_for_screen("", shows_a_scene);
        assert!(warming.wait().success());
        let output = guest.exec(&glmark(3.0));
        assert!(output.contains(&format!("GL_RENDERER:    {driver}")), "{output}");
        [score(&output)]
    };
    let [[virgl], [zink]] = in_turn(3, ["virgl", "zink"], in_window);
    report.figure("glmark2 under weston, `--gl virgl`", &virgl, None);
    report.figure("glmark2 under weston, `--gl zink`", &zink, None);
}
