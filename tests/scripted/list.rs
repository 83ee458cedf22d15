//! The list of VMs, and `--name` in place of `--control`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Output};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Backend, Picture, signal, stderr, stdout, virtgpud, wait_until};
use crate::vmm::{Flavour, Vm};

/// A cache folder in which the guests of whoever runs the tests are not registered.
const NO_GUESTS: &str = "/nonexistent";

fn start(list: &Path, name: &str, options: &[&str]) -> Backend {
    spawn(list, name, options).ready("waiting for a VMM")
}

fn spawn(list: &Path, name: &str, options: &[&str]) -> Backend {
    let mut command = virtgpud();
    command.args(["--socket-path=gpu.sock", "--renderer=2d", "--name", name]).args(options);
    let folder = tempfile::tempdir().unwrap();
    Backend::spawn(command.env("VIRTGPUD_LIST_DIR", list), folder)
}

fn run(list: &Path, arguments: &[&str]) -> Output {
    virtgpud()
        .env("VIRTGPUD_LIST_DIR", list)
        .env("XDG_CACHE_HOME", NO_GUESTS)
        .env("VIRTGPUD_CONTROL", "unused")
        .args(arguments)
        .output()
        .unwrap()
}

fn states(list: &Path) -> Value {
    let rows: Vec<Value> = serde_json::from_str(&stdout(run(list, &["list", "--json"]))).unwrap();
    rows.iter().map(|row| json!([row["name"], row["state"]])).collect()
}

#[test]
fn the_live_ones_are_listed_and_reached_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let list = &folder.path().join("vms");
    assert_eq!(states(list), json!([]));
    let [shown, mut killed, mut ended] =
        ["größe 1", "killed", "ended"].map(|name| start(list, name, &[]));
    let _hidden = start(list, "hidden", &["--unlisted"]);
    let (mut vm, picture) = (Vm::connect(&shown, Flavour::Qemu), Picture::pattern(200, 100, 1));
    vm.show(0, 1, &picture);
    Picture::from_png(&run(list, &["screenshot", "--name", "größe 1", "-"]).stdout)
        .equals(&picture)
        .unwrap();
    assert_eq!(
        states(list),
        json!([["ended", "waiting"], ["größe 1", "running"], ["killed", "waiting"]])
    );

    for (backend, signal) in [(&mut killed, Signal::KILL), (&mut ended, Signal::TERM)] {
        backend.process.signal(signal);
        backend.process.wait();
    }
    wait_until("the dead are left out", || states(list) == json!([["größe 1", "running"]]));
    let table = stdout(run(list, &["list"]));
    let pid = shown.process.0.id().to_string();
    assert_eq!(
        table.lines().nth(1).unwrap().split_whitespace().take(8).collect::<Vec<_>>(),
        ["größe", "1", "running", "200x100", "0", &pid, "2d", "vm"]
    );
    for arguments in [&["status"][..], &["key", "a"], &["log"], &["stop"]] {
        let complaint = stderr(run(list, &[arguments, &["--name=killed"]].concat()), 1);
        assert!(complaint.contains("no VM named killed is running"), "{complaint}");
    }
    assert!(stderr(run(list, &["log", "--name", "größe 1"]), 1).contains("is not a guest"));
    assert!(stderr(run(list, &["status", "--name=../x"]), 2).contains("no slash"));

    let _again = start(list, "killed", &[]);
    signal(shown.child("console"), Signal::STOP);
    assert_eq!(states(list), json!([["größe 1", "unreachable"], ["killed", "waiting"]]));
}

#[test]
fn unnamed_vms_are_listed_and_the_only_vm_is_looked_at_but_not_touched() {
    let list = tempfile::tempdir().unwrap();
    let command = |arguments: &str| {
        let mut command = virtgpud();
        command.env("VIRTGPUD_LIST_DIR", list.path()).env("XDG_CACHE_HOME", NO_GUESTS);
        command.args(arguments.split(' '));
        command
    };
    let serve = |options: &str| {
        let mut serve = command(&format!("serve --socket-path gpu.sock --renderer 2d{options}"));
        Backend::spawn(&mut serve, tempfile::tempdir().unwrap()).ready("waiting for a VMM")
    };
    let run = |arguments: &str| command(arguments).output().unwrap();

    let mut first = serve(" --control control.sock");
    let _hidden = serve(" --control control.sock --unlisted");
    let picture = Picture::pattern(200, 100, 1);
    let mut vm = Vm::connect(&first, Flavour::Qemu);
    vm.show(0, 1, &picture);
    Picture::from_png(&run("screenshot -").stdout).equals(&picture).unwrap();
    assert!(stdout(run("status")).contains("200x100"));
    assert!(stderr(run("log"), 1).contains("not a guest"));
    for acting in ["key a", "click 1 1", "power reset", "resize 640x480", "clipboard set", "stop"] {
        assert!(stderr(run(acting), 2).contains("say which VM"), "{acting}");
    }

    let second = serve("");
    let rows: Vec<Value> = serde_json::from_str(&stdout(run("list --json"))).unwrap();
    let row_of = |backend: &Backend| {
        let row = rows.iter().find(|row| row["pid"] == backend.process.0.id()).unwrap();
        json!([row["name"], row["kind"], row["state"], row["control"]])
    };
    assert_eq!(rows.len(), 2);
    assert_eq!(row_of(&first), json!([null, "vm", "running", first.path("control.sock")]));
    assert_eq!(row_of(&second), json!([null, "vm", "unknown", null]));
    assert!(stderr(run("status"), 2).contains("shows 2 VMs; say which VM"));
    // The gateway and other users read this folder.
    assert_eq!(fs::read_dir(list.path()).unwrap().count(), 0);

    first.process.signal(Signal::KILL);
    first.process.wait();
    assert!(stderr(run("status"), 1).contains("no control socket"));
}

#[test]
fn a_name_that_is_taken_or_too_long_starts_nothing() {
    let list = tempfile::tempdir().unwrap();
    let first = start(list.path(), "twin", &[]);
    for (name, cause) in [("twin".into(), "running already"), ("long".repeat(30), "is too long")] {
        let mut backend = spawn(list.path(), &name, &[]);
        wait_until("it has decided", || !backend.log().is_empty());
        assert!(backend.log().contains(cause), "{}", backend.log());
        assert_eq!(backend.process.wait().code(), Some(1));
        assert!(!backend.path("gpu.sock").exists());
        start(list.path(), &name, &["--unlisted"]);
    }
    let status: Value =
        serde_json::from_str(&stdout(run(list.path(), &["status", "--json", "--name=twin"])))
            .unwrap();
    assert_eq!(status["pid"], first.process.0.id());
}

#[test]
fn a_vm_serves_where_there_can_be_no_list() {
    let backend = start("/dev/null/vms".as_ref(), "lost", &["--control=control.sock"]);
    assert!(backend.log().contains("set VIRTGPUD_LIST_DIR"));
    assert_eq!(backend.status()["name"], "lost");
}

#[test]
fn only_a_folder_of_a_group_opens_the_sockets_to_it() {
    for (folder_mode, socket_mode) in [(0o777, 0o600), (0o2770, 0o660)] {
        let list = tempfile::tempdir().unwrap();
        fs::set_permissions(&list, Permissions::from_mode(folder_mode)).unwrap();
        let _backend = start(list.path(), "a", &[]);
        assert_eq!(
            list.path().join("a.sock").metadata().unwrap().permissions().mode() & 0o777,
            socket_mode
        );
    }
}

#[test]
fn metrics_carry_the_name_as_text() {
    let list = tempfile::tempdir().unwrap();
    let backend = start(list.path(), r#"a"} 1\"#, &["--control=control.sock"]);
    let mut curl = Command::new("curl");
    curl.args(["-sS", "http://localhost/metrics", "--unix-socket"])
        .arg(backend.path("control.sock"));
    let metrics = stdout(curl.output().unwrap());
    for line in [
        r#"virtgpud_running{vm="a\"} 1\\"} 0"#,
        r#"virtgpud_frames_total{vm="a\"} 1\\",head="0"} 0"#,
    ] {
        assert!(metrics.lines().any(|it| it == line), "{metrics}");
    }
}
