//! A throw-away guest from start to end, under emulation.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;

use virtgpud_container::test_support::{Compression, TarBuilder, TestImage};

use crate::harness::{NEW_QEMU, Started};
use crate::meter::milliseconds;
use crate::report::{Report, Samples, Target, in_turn};
use crate::support::stdout;

const US: &str = env!("CARGO_BIN_EXE_virtgpud");

/// The seconds that a `run` of `true` takes.
fn run(program: &OsStr, folder: &Path, options: &str) -> f64 {
    let mut run = Command::new(program);
    run.current_dir(folder).args(["run", "--quiet"]).args(options.split_whitespace());
    milliseconds(|| drop(stdout(run.args(["--", "true"]).output().unwrap()))) / 1000.0
}

/// The seconds for `run -- true`, and those that a Wayland desktop adds. A first run builds the image.
pub fn times<const N: usize>(programs: [&OsStr; N]) -> [[Samples; 2]; N] {
    let folder = tempfile::tempdir().unwrap();
    let run = |program, options| run(program, folder.path(), options);
    programs.iter().for_each(|program| _ = ["", "--desktop"].map(|it| run(program, it)));
    in_turn(5, programs, |program| {
        let bare = run(program, "");
        [bare, run(program, "--desktop") - bare]
    })
}

/// An archive of 1 GiB, whose `true` is the guest's own busybox.
fn write_large_image(folder: &Path) {
    let mut copy = Command::new(US);
    copy.current_dir(folder).args(["run", "--quiet", "--", "cp", "/run/busybox", "."]);
    stdout(copy.output().unwrap());
    let programs =
        TarBuilder::default().program("bin/true", fs::read(folder.join("busybox")).unwrap());
    let mut noise = vec![0; 1 << 20];
    let layer = (0..1024).fold(programs, |layer, number| {
        std::io::Read::read_exact(&mut fs::File::open("/dev/urandom").unwrap(), &mut noise)
            .unwrap();
        layer.file(&format!("data/{number}"), &noise)
    });
    let image = TestImage { compression: Compression::None, ..TestImage::new([layer.finish()]) };
    fs::write(folder.join("large.tar"), image.oci_archive()).unwrap();
}

fn remove_image_of(folder: &Path) {
    let list = stdout(Command::new(US).args(["image", "list"]).output().unwrap());
    let line = list.lines().find(|line| line.contains(folder.to_str().unwrap())).unwrap();
    let name = line.split(' ').next().unwrap();
    stdout(Command::new(US).args(["image", "remove", name]).output().unwrap());
}

pub fn measure(report: &mut Report) {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    write_large_image(folder.path());
    let over_vfio_user = format!("--qemu {}", NEW_QEMU.display());
    for (name, qemu) in [("QEMU 11.1", over_vfio_user.as_str()), ("The host's QEMU", "")] {
        let target = |seconds| (!qemu.is_empty()).then_some(Target::AtMost(seconds));
        let run = |options: &str| run(US.as_ref(), folder.path(), &format!("{qemu} {options}"));
        let ways =
            ["", "--desktop", "--root-image large.tar", "--cold-boot", "--cold-boot --desktop"];
        // A first run makes the template.
        ways[..3].iter().for_each(|options| _ = run(options));
        let times = in_turn(5, ways, |options| [run(options)]);
        let targets = [target(1.0), target(1.5), None, None, None];
        for ((options, [seconds]), target) in ways.iter().zip(times).zip(targets) {
            let line = format!("run {options} -- true").replace("  ", " ");
            report.figure(&format!("{name}: `{line}`, s"), &seconds, target);
        }
        let guest = Started::new(&format!("{qemu} --desktop"));
        let [[reset]] = in_turn(5, [()], |()| [milliseconds(|| drop(guest.ask("reset"))) / 1000.0]);
        report.figure(&format!("{name}: `reset` of that desktop, s"), &reset, target(1.0));
    }
    remove_image_of(folder.path());
}
