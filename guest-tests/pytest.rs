//! The Python package, installed with pip and used by pytest on a copy of its example.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use crate::harness::{NEW_QEMU, Place, tool};
use crate::support::{Picture, SOURCE, stdout, virtgpud};

fn pytest(place: &Place, arguments: &[&str]) -> Output {
    let mut command = Command::new(tool("tools/python/bin/python"));
    let binaries = Path::new(virtgpud().get_program()).parent().unwrap().display().to_string();
    command.args(["-m", "pytest"]).env("PATH", format!("{binaries}:/usr/bin:/bin"));
    command.env("PYTHONPATH", place.path("site")).env("TMPDIR", place.temporary());
    command.args(arguments).current_dir(place.path("python/example")).output().unwrap()
}

fn install() -> Place {
    let place = Place::new();
    stdout(
        Command::new("cp")
            .args(["-r", &format!("{SOURCE}/python")])
            .arg(place.path(""))
            .output()
            .unwrap(),
    );
    let mut pip = Command::new(tool("tools/python/bin/pip"));
    pip.args(
        "install --quiet --no-index --no-deps --no-build-isolation --target site ./python"
            .split(' '),
    );
    stdout(pip.current_dir(place.path("")).output().unwrap());
    assert!(place.path("site/virtgpud/py.typed").exists());
    place
}

#[track_caller]
fn expect(output: Output, summary: &str) -> String {
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(report.contains(&format!("= {summary} in ")), "{report}");
    report
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn the_gtk_example_passes_on_both_desktops_with_one_boot_each() {
    let place = install();
    let second = "def test_boot(guest):\n    guest.run('sh', '-c', '[ -e /id ] || cat /proc/sys/kernel/random/uuid >/id; cat /id >>boots')\n";
    for name in ["test_after.py", "test_before.py"] {
        fs::write(place.path("python/example").join(name), second).unwrap();
    }
    expect(pytest(&place, &[]), "6 passed");
    let boots = fs::read_to_string(place.path("python/example/boots")).unwrap();
    let boots: Vec<_> = boots.lines().collect();
    assert!(boots[0] == boots[1] && boots[1] != boots[2] && boots[2] == boots[3], "{boots:?}");
    place.assert_nothing_is_left();
}

#[test]
#[ignore = "long; run scripts/test long"]
fn a_failure_leaves_evidence_and_a_flag_mends_the_golden_picture() {
    let place = install();
    let golden = place.path("python/example/golden/saved-x11.png");
    let right = Picture::from_png(&fs::read(&golden).unwrap());
    let mut wrong = right.clone();
    wrong.paste(300, 350, &Picture::solid(20, 10, 0x00ff00));
    fs::write(&golden, wrong.to_png()).unwrap();
    let crash =
        "def test_crash(guest):\n    guest.run('sh', '-c', 'echo c >/proc/sysrq-trigger')\n";
    fs::write(place.path("python/example/test_a_crash.py"), crash).unwrap();

    let options = ["-k", "x11", "-o", "virtgpud_timeout=40", "-o", "virtgpud_failures=../../kept"];
    let report = expect(pytest(&place, &options), "2 failed, 2 deselected");
    assert!(
        report.contains("200 of 256000 pixels") && report.contains("kernel panicked"),
        "{report}"
    );
    let mut folders = place.path("kept").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let folder = folders.find(|it| it.to_string_lossy().contains("test_the_volume")).unwrap();
    let picture = |name| Picture::from_png(&fs::read(folder.join(name)).unwrap());
    assert_eq!(picture("saved-x11.diff.png").bounds_of(0xff0000), Some([300, 350, 20, 10]));
    picture("saved-x11.actual.png").is_near(&right, 8).unwrap();
    picture("saved-x11.expected.png").is_near(&wrong, 0).unwrap();
    picture("screen.png").has_size(640, 400).unwrap();
    assert!(fs::read_to_string(folder.join("console.log")).unwrap().contains("X.Org"));
    assert!(folder.join("1-python3.log").exists());

    expect(
        pytest(&place, &["-k", "x11", "--update-golden", "test_app.py"]),
        "1 passed, 1 deselected",
    );
    Picture::from_png(&fs::read(&golden).unwrap()).is_near(&right, 8).unwrap();
}

#[test]
#[ignore = "long; run scripts/test long"]
fn the_test_that_loses_the_gpu_fails_and_the_next_gets_a_new_guest() {
    const TESTS: &str = r#"
import json, os, signal

def status(guest):
    return json.loads(guest.call("status", "--json"))

def test_loss(guest):
    os.kill(status(guest)["processes"]["renderer"]["pid"], signal.SIGKILL)
    while status(guest)["device"]["gpu_resets"] == 0:
        pass

def test_next(guest):
    assert status(guest)["device"]["gpu_resets"] == 0

def test_link(guest):
    guest.run("sh", "-c", "mv failures first; ln -s ../victim failures")
    assert False
"#;
    let place = install();
    fs::create_dir(place.path("python/victim")).unwrap();
    let settings = ["virtgpud_desktops=none", "virtgpud_options=", "virtgpud_failures=failures"];
    let report = run_file(&place, TESTS, &settings, &[], "2 failed, 1 passed");
    assert!(report.contains("the GPU was reset, as the renderer was killed"), "{report}");
    assert!(report.contains("failures is a link"), "{report}");
    assert_eq!(place.path("python/victim").read_dir().unwrap().count(), 0);
    place.assert_nothing_is_left();
}

/// Runs `tests` from a file of their own, with these settings and options, and checks pytest's summary.
#[track_caller]
fn run_file(
    place: &Place,
    tests: &str,
    settings: &[&str],
    options: &[&str],
    summary: &str,
) -> String {
    fs::write(place.path("python/example/test_own.py"), tests).unwrap();
    let settings = settings.iter().flat_map(|setting| ["-o", setting]);
    let arguments: Vec<_> =
        settings.chain(options.iter().copied()).chain(["test_own.py"]).collect();
    expect(pytest(place, &arguments), summary)
}

#[test]
fn a_marker_gives_a_clean_guest_and_a_dead_program_fails_the_wait() {
    const TESTS: &str = r#"
import pytest, struct, zlib

def test_first(guest):
    guest.run("touch", "/made")

def test_second_inherits(guest):
    guest.run("test", "-e", "/made")

@pytest.mark.virtgpud_clean
def test_clean(guest):
    guest.run("test", "!", "-e", "/made")

def test_clipboard(guest):
    guest.call("clipboard", "set", input="Grüße")
    assert guest.call("clipboard", "get") == "Grüße"

def test_default_tolerance(guest):
    black = guest.folder / "black.png"
    for shade, is_found in [(2, True), (3, False)]:
        write_png(black, shade)
        assert (guest.find(black) is not None) == is_found

def write_png(path, shade):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
    header = struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0)
    pixel = zlib.compress(bytes([0, shade, shade, shade]))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixel) + chunk(b"IEND", b""))

def test_expected_ends(guest):
    guest.spawn("sleep", "1000").terminate()
    assert guest.spawn("false").wait() == 1
    guest.spawn("true")
    guest.wait_until_stable(1)

def test_death(guest):
    guest.spawn("sh", "-c", "sleep 1; echo no such font >&2; exit 3")
    guest.wait_for("never", timeout=3000)
"#;
    let options = format!("virtgpud_options=--qemu {}", NEW_QEMU.display());
    let settings = ["virtgpud_desktops=wayland", &options];
    let report =
        run_file(&install(), TESTS, &settings, &["--strict-markers"], "1 failed, 6 passed");
    assert!(report.contains("sh exited with 3:") && report.contains("no such font"), "{report}");
}

#[test]
#[ignore = "long; run scripts/test long"]
fn two_workers_have_their_own_guests_and_their_own_evidence() {
    const TESTS: &str = r#"
def test_crash(guest):
    guest.run("sh", "-c", "echo c >/proc/sysrq-trigger")
"#;
    let place = install();
    let settings = ["virtgpud_desktops=none", "virtgpud_options="];
    run_file(&place, TESTS, &settings, &["-n2", "--dist=each"], "2 failed");
    for worker in ["gw0", "gw1"] {
        let log = format!("python/example/virtgpud-failures/none-{worker}/virtgpud-console.log");
        assert!(fs::read_to_string(place.path(&log)).unwrap().contains("Kernel panic"));
    }
}

#[test]
#[ignore = "long; run scripts/test long"]
fn twenty_tests_of_a_program_in_a_container_image_each_get_a_clean_guest() {
    const TESTS: &str = r#"
import pytest

@pytest.mark.parametrize("number", range(20))
def test_typing(guest, number):
    guest.run("mkdir", "/only-once")
    terminal = guest.spawn("xterm", "-fn", "10x20", "-e", "echo Your name; read name; test $name = n%d && touch /ok" % number)
    guest.click("Your name")
    guest.type(f"n{number}\n")
    terminal.wait()
    guest.run("test", "-e", "/ok")
"#;
    let (qemu, image) = (NEW_QEMU.display(), crate::root_images::BOOKWORM.display());
    let options =
        format!("virtgpud_options=--qemu {qemu} --root-image {image} --resolution 640x400");
    let settings = ["virtgpud_desktops=x11", "virtgpud_clean=true", &options];
    let report = run_file(&install(), TESTS, &settings, &[], "20 passed");
    println!("{}", report.lines().last().unwrap());
}
