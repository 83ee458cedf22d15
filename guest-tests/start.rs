//! `virtgpud start`, and what works on the guest that it leaves running.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcgetattr, tcsetwinsize};
use serde_json::Value;

use crate::harness::{Place, Started};
use crate::support::{Process, ensure, eventually, signal, stderr, stdout, virtgpud, wait_until};

#[test]
fn one_boot_serves_many_commands() {
    let guest = Started::new(
        "--name shared --env FROM_START=1 --env uid=5 --env folder=none --append drm_kms_helper.fbdev_emulation=1",
    );
    check_streams(&guest);
    check_non_blocking_streams(&guest);
    check_files(&guest);
    check_name(&guest);
    check_many_at_once(&guest);
    check_signals(&guest);
    check_terminal(&guest);
    check_text_console(&guest);
    check_click_with_a_key_held(&guest);
    check_backend_log(&guest);
    check_forgotten(guest);
}

fn check_streams(guest: &Started) {
    let script =
        "echo $FROM_START $OWN; grep SigIgn /proc/self/status; echo e >/dev/stderr; exit 7";
    let output = guest.script("--env OWN=2", script).output().unwrap();
    assert_eq!(output.stdout, b"1 2\nSigIgn:\t0000000000000000\n");
    assert_eq!(stderr(output, 7), "e\n");
    assert_eq!(stderr(guest.run("exec -- no-such-program"), 127), "no-such-program: not found\n");
    stderr(guest.run("exec --background -- /etc/passwd"), 126);
    stderr(guest.script("", "kill -SEGV $$").output().unwrap(), 139);
    assert_eq!(guest.ask("exec -- cat"), "");
    assert!(guest.exec("cat /sys/kernel/debug/dri/0/name").contains("virtio"));

    let bytes: Vec<_> = (0..2_000_000u32).map(|at| (at % 251) as u8).collect();
    fs::write(guest.place.path("input"), &bytes).unwrap();
    let mut cat = guest.command("exec -- cat");
    assert!(
        cat.stdin(File::open(guest.place.path("input")).unwrap()).output().unwrap().stdout == bytes
    );
}

fn check_non_blocking_streams(guest: &Started) {
    const BYTES: usize = 1_000_000;
    let ((stdin, mut input), (mut output, stdout)) = (io::pipe().unwrap(), io::pipe().unwrap());
    rustix::io::ioctl_fionbio(&stdin, true).unwrap();
    rustix::io::ioctl_fionbio(&stdout, true).unwrap();
    let script = format!("head -c {BYTES} /dev/zero; cat");
    let mut exec = Process::start(guest.script("", &script).stdin(stdin).stdout(stdout));
    wait_until("the pipe is full", || rustix::io::ioctl_fionread(&output).unwrap() > 32 << 10);
    input.write_all(b"late").unwrap();
    drop(input);
    let mut bytes = Vec::new();
    output.read_to_end(&mut bytes).unwrap();
    assert_eq!((bytes.len(), bytes.ends_with(b"late")), (BYTES + 4, true));
    assert!(exec.wait().success());

    let mut unreadable = guest.command("exec -- cat");
    let complaint = stderr(unreadable.stdin(File::open("/").unwrap()).output().unwrap(), 125);
    assert!(complaint.contains("cannot read stdin"), "{complaint}");
}

fn check_backend_log(guest: &Started) {
    let status: Value = serde_json::from_str(&guest.ask("status --json")).unwrap();
    signal(status["processes"]["console"]["pid"].as_u64().unwrap() as u32, Signal::KILL);
    wait_until("the log has it", || guest.ask("log").contains("the console was killed"));
}

fn check_files(guest: &Started) {
    fs::create_dir(guest.place.path("inner")).unwrap();
    for text in ["short", "and now longer"] {
        fs::write(guest.place.path("inner/file"), text).unwrap();
        let mut copy = guest.script("--control ../control", "cp file copy");
        stdout(copy.current_dir(guest.place.path("inner")).output().unwrap());
        assert_eq!(fs::read_to_string(guest.place.path("inner/copy")).unwrap(), text);
    }
}

fn check_name(guest: &Started) {
    let by_name = |words| guest.place.virtgpud(words).output().unwrap();
    assert_eq!(stdout(by_name("exec --name shared -- printenv FROM_START")), "1\n");
    assert!(stdout(by_name("list")).contains("shared  running"));
    assert!(stderr(by_name("start --name shared"), 125).contains("is running already"));
}

fn check_many_at_once(guest: &Started) {
    // Nobody reads this one's output, and each of the others waits for all the rest.
    let mut stalled = Process::start(guest.command("exec -- yes").stdout(Stdio::piped()));
    let meet = |number| {
        let script = format!(
            "touch /tmp/met{number}; until set -- /tmp/met*; [ $# = 6 ]; do sleep 0.3; done; echo {number}"
        );
        guest.script("", &script).stdout(Stdio::piped()).spawn().unwrap()
    };
    for (number, child) in (0..6).map(meet).collect::<Vec<_>>().into_iter().enumerate() {
        assert_eq!(stdout(child.wait_with_output().unwrap()), format!("{number}\n"));
    }
    drop(stalled.0.stdout.take());
    assert_eq!(stalled.wait().code(), Some(141));
    wait_until("it has ended in the guest too", || {
        !guest.run("exec -- pidof yes").status.success()
    });

    let pid =
        stdout(guest.script("--background", "echo from behind; exec sleep 999").output().unwrap());
    wait_until("its output is in the log", || guest.ask("log").contains("from behind"));
    guest.exec(&format!("kill {pid}"));
    // What a command leaves running neither holds it up nor is cut off.
    guest.exec("(until [ -e /tmp/go ]; do sleep 0.1; done; echo left running) &");
    guest.exec("touch /tmp/go");
    wait_until("its output is in the log", || guest.ask("log").contains("left running"));
}

/// A signal that came while the shell started a command in the foreground would wait for that to end.
fn check_signals(guest: &Started) {
    let place = &guest.place;
    for (signal, trap) in [(Signal::INT, "INT"), (Signal::TERM, "TERM"), (Signal::KILL, "HUP")] {
        let script =
            format!("trap 'touch {trap}; exit 5' {trap}; sleep 999 & touch up{trap}; wait");
        let mut exec = Process::start(guest.script("", &script).stderr(Stdio::null()));
        wait_until("it runs", || place.path(&format!("up{trap}")).exists());
        exec.signal(signal);
        assert_eq!(exec.wait().code(), (signal != Signal::KILL).then_some(5));
        wait_until("its trap has run", || place.path(trap).exists());
    }
    let late = stderr(guest.run("exec --timeout 100ms -- sleep 999"), 124);
    assert!(late.contains("has not ended after 100ms"), "{late}");
}

fn check_terminal(guest: &Started) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut ours = File::from(openpt(flags).unwrap());
    unlockpt(&ours).unwrap();
    let theirs: OwnedFd = ioctl_tiocgptpeer(&ours, flags).unwrap();
    let resize = |ws_row, ws_col| {
        tcsetwinsize(&theirs, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap()
    };
    resize(30, 101);
    let before = tcgetattr(&theirs).unwrap().local_modes;
    let mut command = guest.command("shell");
    let mut shell = Process::start(
        command.stdin(theirs.try_clone().unwrap()).stdout(theirs.try_clone().unwrap()),
    );
    rustix::io::ioctl_fionbio(&ours, true).unwrap();
    let mut answer = |keys: &str, expected: &str| {
        ours.write_all(keys.as_bytes()).unwrap();
        let mut shown = Vec::new();
        wait_until(expected, || {
            let _ = ours.read_to_end(&mut shown);
            String::from_utf8_lossy(&shown).contains(expected)
        });
    };
    answer("", "root@guest");
    answer("stty size\r", "30 101");
    resize(40, 120);
    shell.signal(Signal::WINCH);
    answer("until stty size | grep 120; do :; done\r", "40 120");
    answer("sh -c 'echo slee''ping; exec sleep 999'\r", "sleeping");
    answer("\x03", "root@guest");
    answer("exit 3\r", "");
    assert_eq!(shell.wait().code(), Some(3));
    assert_eq!(tcgetattr(&theirs).unwrap().local_modes, before);
    assert!(guest.ask("shell").contains("exit"), "its input ends at once");
}

fn check_text_console(guest: &Started) {
    guest.exec(r"printf '\033[2J\033[11;21HWelcome aboard\033[13;1H\033[7m guest login: \033[0m' >/dev/tty1");
    // The letters are 8 by 16 pixels.
    for (text, column, row) in [("welcome aboard", 27, 10), ("guest login:", 7, 12)] {
        let found = stdout(guest.command("wait --text").arg(text).output().unwrap());
        let found: Vec<i32> = found.split_whitespace().map(|it| it.parse().unwrap()).collect();
        assert!((found[0] - 8 * column).abs() < 8 && found[1] / 16 == row, "{text}: {found:?}");
    }
}

/// The text is that of [`check_text_console`].
fn check_click_with_a_key_held(guest: &Started) {
    const KEY: u32 = 1;
    const ABSOLUTE: u32 = 3;
    let (shift, left) = (42, 0x110);
    guest.exec(
        "for device in /dev/input/event*; do
            exec 3<$device; stdbuf -oL od -An -v -w24 -tu2 <&3 >>/tmp/events 2>&1 &
        done",
    );
    // Each is a code and a value, after the eight numbers of its time.
    let events = |kind: u32| -> Vec<(u32, u32)> {
        let log = guest.exec("cat /tmp/events");
        let lines = log.lines().map(|it| it.split_whitespace().flat_map(str::parse).collect());
        lines.filter(|it: &Vec<u32>| it[8] == kind).map(|it| (it[9], it[10])).collect()
    };
    let expect_keys = |wanted: &[(u32, u32)]| {
        eventually(|| {
            let seen: Vec<_> = events(KEY).into_iter().filter(|&(_, value)| value != 2).collect();
            ensure(seen == wanted, || format!("without repeats, the guest has seen {seen:?}"))
        })
    };
    let keys = [(shift, 1), (left, 1), (left, 0), (shift, 0)];
    guest.ask("hold shift");
    expect_keys(&keys[..1]);
    stdout(guest.command("click --text").arg("welcome aboard").output().unwrap());
    expect_keys(&keys[..3]);
    guest.ask("release");
    expect_keys(&keys);
    let [(0, x), (1, y)] = events(ABSOLUTE)[..] else { panic!("{:?}", events(ABSOLUTE)) };
    let (x, y) = (x * 1280 / 0x8000, y * 800 / 0x8000);
    assert!(x.abs_diff(8 * 27) < 8 && y / 16 == 10, "{x} {y}");
}

/// Its folder is gone, and its control socket with it.
fn check_forgotten(guest: Started) {
    let mut running =
        guest.script("", "trap 'echo a trap has run' TERM; sleep 999 & touch up; wait");
    let running = running.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("it runs", || guest.place.path("up").exists());
    let control = guest.place.path("control").display().to_string();
    fs::remove_dir_all(guest.place.path("")).unwrap();
    let elsewhere = |words: &[&str]| virtgpud().args(words).output().unwrap();
    let pid = || {
        let all: Vec<Value> =
            serde_json::from_str(&stdout(elsewhere(&["list", "--json"]))).unwrap();
        all.iter()
            .find(|it| it["control"] == control && it["kind"] == "guest")
            .map(|it| it["pid"].to_string())
    };
    assert!(stdout(elsewhere(&["list"])).contains(&control));
    stdout(elsewhere(&["stop", &pid().unwrap()]));
    assert_eq!(running.wait_with_output().unwrap().stdout, b"a trap has run\n");
    assert_eq!(pid(), None);
    guest.place.assert_nothing_is_left();
    let complaint = stderr(elsewhere(&["exec", "--control", &control, "--", "true"]), 125);
    assert!(complaint.contains("no guest is running at") && complaint.lines().count() == 1);
}

#[test]
#[ignore = "long; run scripts/test long"]
fn a_run_takes_commands_and_can_be_stopped() {
    let guest = Started { place: Place::new() };
    let mut run = guest.command("run --quiet -- sh -c");
    let run = run.arg("until [ -e /tmp/hello ]; do sleep 0.1; done; touch seen; sleep 999");
    let mut run = Process::start(run.stderr(Stdio::null()));
    // It waits for the boot by itself.
    wait_until("the launcher listens", || guest.place.path("control.guest").exists());
    guest.exec("touch /tmp/hello");
    wait_until("the run's command has seen it", || guest.place.path("seen").exists());
    guest.ask("stop");
    assert_eq!(run.wait().code(), Some(143));
    assert!(!guest.place.path("virtgpud-console.log").exists());
    guest.place.assert_nothing_is_left();
}

#[test]
#[ignore = "long; run scripts/test long"]
fn a_guest_that_fails_or_is_abandoned_says_so_and_goes() {
    let is_gone = |guest: &Started| wait_until("it is gone", || !guest.place.has_processes());
    let guest = Started::new("");
    let mut crash = guest.script("", "echo c >/proc/sysrq-trigger");
    assert!(
        stderr(crash.output().unwrap(), 125).contains("kernel panicked: sysrq triggered crash")
    );
    is_gone(&guest);
    assert!(guest.place.path("virtgpud-console.log").exists());

    let failed = stderr(guest.run("start --quiet -- no-such-program"), 127);
    assert!(failed.contains("no-such-program: not found"), "{failed}");
    is_gone(&guest);

    let owner = Process::start(Command::new("sleep").arg("999"));
    guest.ask(&format!("start --stop-with {}", owner.0.id()));
    assert!(stderr(guest.run("start"), 125).contains("in use"));
    guest.exec("true");
    drop(owner);
    is_gone(&guest);

    guest.ask("start --timeout 1s");
    is_gone(&guest);
    guest.ask("start --screenshot never.png");
    assert!(stderr(guest.run("stop"), 1).contains("showed no picture"));
    guest.place.assert_nothing_is_left();
}
