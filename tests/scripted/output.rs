//! The files and streams that commands write: nothing of the user's is lost, or written over.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Output};

use crate::support::{Backend, Picture, Process, stderr, stdout, virtgpud, wait_until};
use crate::vmm::Vm;

const PRECIOUS: &[u8] = b"the user's own";

fn screen() -> Picture {
    Picture::draw(320, 200, |x, y| (x * 7919 + y * 104_729).wrapping_pow(3) >> 8)
}

/// The backend's folder has the folders `shared`, in which commands run, and `private`.
fn start() -> (Backend, Vm) {
    let (backend, mut vm) = Vm::start("--renderer 2d");
    vm.show(0, 1, &screen());
    fs::create_dir(backend.path("shared")).unwrap();
    fs::create_dir(backend.path("private")).unwrap();
    fs::write(backend.path("private/victim"), PRECIOUS).unwrap();
    (backend, vm)
}

/// `words` are separated by spaces.
fn run_in_shared(backend: &Backend, words: &str) -> Output {
    let mut command = backend.command(&words.split(' ').collect::<Vec<_>>());
    command.current_dir(backend.path("shared")).env("VIRTGPUD_CONTROL", "../control.sock");
    command.output().unwrap()
}

#[track_caller]
fn assert_private_is_untouched(backend: &Backend, words: &str) {
    assert!(fs::read(backend.path("private/victim")).unwrap() == PRECIOUS, "{words}");
    assert_eq!(backend.path("private").read_dir().unwrap().count(), 1, "{words}");
}

#[test]
fn a_link_in_a_files_place_is_replaced_and_not_followed() {
    let (backend, _vm) = start();
    let mut commands = vec![("screenshot out", 0), ("wait --change --timeout 0 --actual out", 1)];
    if cfg!(feature = "h264") {
        commands.push(("record --duration 10ms out", 0));
    }
    for (words, status) in commands {
        symlink("../private/victim", backend.path("shared/out")).unwrap();
        stderr(run_in_shared(&backend, words), status);
        assert_private_is_untouched(&backend, words);
        assert!(backend.path("shared/out").symlink_metadata().unwrap().len() > 1000, "{words}");
        fs::remove_file(backend.path("shared/out")).unwrap();
    }
}

#[test]
fn a_link_to_a_folder_is_followed_only_within_the_working_folder() {
    let (backend, _vm) = start();
    symlink("../private", backend.path("shared/out")).unwrap();
    // A link of the user's own, which leads through the guest's.
    symlink("shared/out", backend.path("own")).unwrap();
    for words in [
        "screenshot out/victim",
        "screenshot ../own/victim",
        "record --frames --duration 10ms out",
        "record --frames --duration 10ms out/new",
        "wait --change --timeout 0 --actual out/victim",
        "wait --update --match out/new/golden.png",
    ] {
        let complaint = stderr(run_in_shared(&backend, words), 1);
        assert!(complaint.contains("is a link that a guest could have made"), "{complaint}");
        assert_private_is_untouched(&backend, words);
    }

    fs::create_dir(backend.path("shared/real")).unwrap();
    symlink("real", backend.path("shared/inner")).unwrap();
    symlink("private", backend.path("outer")).unwrap();
    for (named, written) in [("inner/a", "shared/real/a"), ("../outer/a", "private/a")] {
        stdout(run_in_shared(&backend, &format!("screenshot {named}")));
        Picture::from_png(&fs::read(backend.path(written)).unwrap()).equals(&screen()).unwrap();
    }
}

#[test]
fn devices_are_written_to_and_a_fifo_is_not_waited_for() {
    let (backend, _vm) = start();
    let piped = run_in_shared(&backend, "screenshot /dev/stdout").stdout;
    Picture::from_png(&piped).equals(&screen()).unwrap();
    stdout(Command::new("mkfifo").arg(backend.path("fifo")).output().unwrap());
    let mut writer = Process::start(&mut backend.command(&["screenshot", "fifo"]));
    assert_eq!(writer.wait().code(), Some(1));
}

#[test]
fn a_full_disk_leaves_the_earlier_file_as_it_was() {
    let (backend, _vm) = start();
    let mut commands = vec![vec!["screenshot", "private/victim"]];
    if cfg!(feature = "h264") {
        commands.push(vec!["record", "--duration=10ms", "private/victim"]);
    }
    for arguments in commands {
        let complaint = stderr(backend.command_on_full_disk(4, &arguments).output().unwrap(), 1);
        assert!(complaint.contains("cannot write private/victim"), "{complaint}");
        assert_private_is_untouched(&backend, arguments[0]);
    }
}

#[test]
fn a_private_file_stays_private_when_it_is_replaced() {
    let (backend, _vm) = start();
    let file = backend.path("private/victim");
    fs::set_permissions(&file, PermissionsExt::from_mode(0o600)).unwrap();
    stdout(backend.run(&["screenshot", "private/victim"]));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn frames_are_not_mixed_with_what_is_left_of_earlier_ones() {
    let (backend, _vm) = start();
    fs::write(backend.path("shared/000002.png"), PRECIOUS).unwrap();
    let complaint = stderr(run_in_shared(&backend, "record --frames --duration 10ms ."), 1);
    assert!(complaint.contains("already holds frames"), "{complaint}");
}

#[test]
fn a_run_that_does_not_start_leaves_the_earlier_recording() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("good.mp4"), PRECIOUS).unwrap();
    let mut run = virtgpud();
    run.current_dir(&folder).args("run --record good.mp4 --kernel /typo -- true".split(' '));
    assert!(stderr(run.output().unwrap(), 125).contains("/typo"));
    assert_eq!(fs::read(folder.path().join("good.mp4")).unwrap(), PRECIOUS);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_home_folder_is_not_shared_unasked() {
    let home = tempfile::tempdir().unwrap();
    for folder in [home.path(), home.path().parent().unwrap(), "/".as_ref()] {
        for words in ["run --kernel /typo -- true", "start --kernel /typo --name unused"] {
            let mut command = virtgpud();
            command.current_dir(folder).env("HOME", home.path()).args(words.split(' '));
            command.env("VIRTGPUD_LIST_DIR", home.path().join("vms"));
            let complaint = stderr(command.output().unwrap(), 125);
            assert!(complaint.contains("holds a home folder"), "{complaint}");
        }
    }
}

#[test]
fn a_non_blocking_stdout_gets_all() {
    let (backend, _vm) = start();
    let (reader, writer) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    let mut taker = Process::start(backend.command(&["screenshot", "-"]).stdout(writer));
    wait_until("the pipe is full", || rustix::io::ioctl_fionread(&reader).unwrap() > 60_000);
    let mut png = Vec::new();
    File::from(OwnedFd::from(reader)).read_to_end(&mut png).unwrap();
    assert!(taker.wait().success());
    Picture::from_png(&png).equals(&screen()).unwrap();
}
