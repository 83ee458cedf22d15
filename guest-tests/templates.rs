//! Guests that begin from a template, `virtgpud reset`, and `--publish`.

use std::collections::HashSet;
use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::harness::{NEW_QEMU, Place, Started, tool};
use crate::scene::{frame_number, from_frame};
use crate::support::{Process, eventually, stderr, stdout, wait_until};

fn both_qemus() -> [&'static Path; 2] {
    ["qemu-system-x86_64".as_ref(), &NEW_QEMU]
}

/// A cache with the usual images, and with no template.
fn new_cache(place: &Place) -> PathBuf {
    let cache = place.path("../cache");
    fs::create_dir_all(cache.join("virtgpud")).unwrap();
    symlink(tool("images"), cache.join("virtgpud/images")).unwrap();
    cache
}

#[test]
fn copies_of_a_template_differ_and_a_damaged_one_is_replaced() {
    for qemu in both_qemus() {
        let place = Place::new();
        let cache = new_cache(&place);
        let templates = || -> Vec<_> {
            let files = cache.join("virtgpud/templates").read_dir().unwrap();
            files.map(|file| file.unwrap().path()).collect()
        };
        let mut secrets = HashSet::new();
        let mut run = |options: &str| {
            let script = "head -c 16 /dev/urandom | od -An -x; date +%s";
            let before = SystemTime::UNIX_EPOCH.elapsed().unwrap();
            let mut command = place.shell(&format!("--qemu {} {options}", qemu.display()), script);
            let output = stdout(command.env("XDG_CACHE_HOME", &cache).output().unwrap());
            let (secret, clock) = output.trim().split_once('\n').unwrap();
            assert!(secrets.insert(secret.to_owned()));
            assert!(Duration::from_secs(clock.parse::<u64>().unwrap() + 1) > before);
        };
        run("");
        let [template] = &templates()[..] else { panic!("{:?}", templates()) };
        let made = template.metadata().unwrap();
        assert_eq!(made.mode() & 0o777, 0o600);
        run("--env NAME=value");
        assert_eq!(template.metadata().unwrap().ino(), made.ino());

        let mut bytes = fs::read(template).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(template, &bytes).unwrap();
        run("");
        assert!(fs::read(template).ok() != Some(bytes));
        place.assert_nothing_is_left();
    }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// What a server answers to `request`.
fn ask(port: u16, request: &[u8]) -> Vec<u8> {
    let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let mut writer = client.try_clone().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            writer.write_all(request).and_then(|()| writer.shutdown(Shutdown::Write))
        });
        let mut answer = Vec::new();
        let _ = client.read_to_end(&mut answer);
        answer
    })
}

fn check_published_port(guest: &Started, port: u16) {
    assert_eq!(ask(port, b"nobody listens"), b"");
    guest.ask("exec --background -- /run/busybox nc -ll -p 80 -e /run/busybox cat");
    wait_until("it echoes", || ask(port, b"ping") == b"ping");
    let long: Vec<_> = (0..1u32 << 18).flat_map(u32::to_le_bytes).collect();
    assert!(ask(port, &long) == long);
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_reset_leaves_only_the_shared_folder_and_the_published_port() {
    for qemu in both_qemus() {
        let guest = Started { place: Place::new().with_program("scene-kms") };
        let (test, port) = (std::process::id(), free_port());
        let options = format!("--qemu {} --stop-with {test} --publish {port}:80", qemu.display());
        guest.ask(&format!(
            "start --quiet {options} --resolution 640x480 --record all.mp4 -- ./scene-kms"
        ));
        let frames_before = frame_number(&guest.wait_for_screen("", from_frame(200))).unwrap();
        guest.exec("echo kept >kept; echo lost >/etc/lost; kill -STOP $(pidof scene-kms)");
        check_published_port(&guest, port);
        guest.ask("hold shift");
        let mut waiting = guest.script("", "touch began; sleep 1000");
        let mut waiting = Process::start(&mut waiting);
        wait_until("it has begun", || guest.place.path("began").exists());

        guest.ask("reset");
        assert_eq!(waiting.wait().code(), Some(125));
        assert_eq!(guest.exec("cat kept; ! test -e /etc/lost && ! pidof sleep"), "kept\n");
        let first = frame_number(&guest.wait_for_screen("", from_frame(0))).unwrap();
        guest.wait_for_screen("", from_frame(first.max(frames_before) + 1));
        check_published_port(&guest, port);
        guest.ask("stop");
        assert!(guest.place.path("all.mp4").exists());
        guest.place.assert_nothing_is_left();
    }
}

/// Types into a terminal on the guest's desktop.
fn check_typing(guest: &Started) {
    guest.exec(r#"printf '#!/bin/sh\necho Your name; read -r name; echo $name >answer; read -r _' >ask; chmod +x ask"#);
    guest.ask("exec --background -- weston-terminal --shell=./ask");
    guest.ask("wait --text name");
    guest.ask("type hello");
    guest.ask("key Return");
    wait_until("it has got the keys", || {
        fs::read(guest.place.path("answer")).is_ok_and(|it| it == b"hello\n")
    });
    fs::remove_file(guest.place.path("answer")).unwrap();
}

#[test]
fn a_guest_from_a_bare_template_finds_its_keyboard_after_each_reset() {
    let guest = Started::new("--gpu-device vhost-user-gpu --desktop wayland --resolution 640x480");
    guest.ask("hold shift");
    guest.ask("reset");
    check_typing(&guest);
    let log = guest.ask("log");
    assert!(!log.contains("template"), "{log}");
}

#[test]
fn a_reset_brings_the_desktop_and_its_monitors_back() {
    let qemu = NEW_QEMU.display();
    let guest =
        Started::new(&format!("--qemu {qemu} --desktop wayland --heads 2 --resolution 640x480"));
    guest.ask("resize 800x600");
    guest.ask("plug --head 1 --wait");
    guest.exec("kill -9 $(pidof weston)");
    guest.ask("reset");
    let status: serde_json::Value = serde_json::from_str(&guest.ask("status --json")).unwrap();
    assert!(status["heads"][1]["mode"].is_null(), "{status}");
    check_typing(&guest);
    guest.wait_for_screen("", |picture| picture.has_size(640, 480));
}

#[test]
fn a_guest_of_run_is_not_reset_and_a_busy_port_is_named() {
    let guest = Started { place: Place::new() };
    let mut run = guest.command("run --quiet -- sh -c");
    let mut run = Process::start(run.arg("until [ -e over ]; do sleep 0.1; done"));
    eventually(|| {
        let message = stderr(guest.run("reset"), 1);
        crate::support::ensure(message.contains("only a guest of `start`"), || message)
    });
    fs::write(guest.place.path("over"), "").unwrap();
    assert!(run.wait().success());

    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = busy.local_addr().unwrap();
    let message = stderr(guest.run(&format!("run --publish {} -- true", address.port())), 125);
    assert!(message.contains(&format!("cannot listen on {address}")), "{message}");
}
