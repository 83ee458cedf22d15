//! What the gateway stores, its config file, and its own failures.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::Value;

use super::{IDLE_MACHINE, PLAIN};
use crate::support::{
    Gateway, PASSWORD, SOURCE, signal, stderr, stdout, virtgpud, virtgpud_behind,
    virtgpud_in_namespace, wait_until,
};

#[test]
fn a_kill_at_any_system_call_leaves_the_old_state_or_the_new() {
    let gateway = Gateway::start(IDLE_MACHINE);
    gateway.log_in("alice", "--may-watch *");
    let count = || {
        let state: Value =
            serde_json::from_slice(&fs::read(gateway.path("state/state.json")).unwrap()).unwrap();
        state["shares"].as_object().unwrap().len()
    };
    for call in ["flock", "openat", "write", "ftruncate", "fsync", "rename", "close"] {
        for time in 1.. {
            let (before, mut strace) = (count(), Command::new("strace"));
            strace.args([
                "-o/dev/null",
                &format!("-einject=/^{call}:signal=KILL:when={time}"),
                env!("CARGO_BIN_EXE_virtgpud"),
            ]);
            let output = strace
                .args(Gateway::arguments("share add vm"))
                .current_dir(gateway.path(""))
                .output()
                .unwrap();
            assert!(
                (before + usize::from(output.status.success())..=before + 1).contains(&count())
            );
            if output.status.success() {
                assert!(time > 1, "it makes no {call}");
                break;
            }
            assert!(output.status.code().is_none(), "{output:?}");
        }
    }
    assert_eq!(gateway.get("alice", "api/machines").status, 200);
    assert!(gateway.audit().len() > 6);
}

#[test]
fn writers_at_the_same_time_lose_nothing() {
    let gateway = Gateway::start(IDLE_MACHINE);
    let start = |_| {
        gateway.command(&Gateway::arguments("share add vm")).stdout(Stdio::null()).spawn().unwrap()
    };
    let writers: Vec<_> = (0..20).map(start).collect();
    gateway.log_in("alice", "");
    writers.into_iter().for_each(|mut it| assert!(it.wait().unwrap().success()));
    assert_eq!(stdout(gateway.admin("share list")).lines().count(), 1 + 20);
    assert_eq!(gateway.get("alice", "api/machines").status, 200);
}

#[test]
fn after_a_crash_it_is_back_with_its_logins_and_its_certificate() {
    let gateway = Gateway::start("");
    gateway.log_in("alice", "");
    let status = fs::read_to_string(format!("/proc/{}/status", gateway.child("gateway"))).unwrap();
    assert!(status.contains("Seccomp:\t2") && status.contains("NoNewPrivs:\t1"));
    let mut log = fs::File::options().append(true).open(gateway.path("state/audit.log")).unwrap();
    log.write_all(b"{\"half").unwrap();
    signal(gateway.child("gateway"), Signal::KILL);
    wait_until("its end is noticed", || gateway.log().contains("the gateway was killed"));
    assert_eq!(gateway.get("alice", "api/machines").status, 200);
    assert!(
        fs::read_to_string(gateway.path("state/audit.log"))
            .unwrap()
            .contains("{\"half\n{\"version\":1,")
    );
}

#[test]
fn state_of_version_1_opens_and_a_newer_or_broken_one_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("state/state.json");
    fs::create_dir(file.parent().unwrap()).unwrap();
    fs::copy(format!("{SOURCE}/tests/fixtures/gateway-state-1.json"), &file).unwrap();
    let gateway = Gateway::start_in(folder, "");
    let _vm = gateway.backend("ci-1", "--renderer 2d");
    assert_eq!(gateway.try_password("alice", "alice", PASSWORD).status, 204);
    assert_eq!(gateway.card("alice", "ci-1")["right"], "control");
    let stored = fs::read_to_string(&file).unwrap();
    assert!(["95da50d11b", "5a997f036b", "c70b5163a6"].iter().all(|it| stored.contains(it)));

    for (contents, complaint) in [
        (r#"{"version": 2}"#, "needs a newer virtgpud"),
        ("{\"version\": 1, ", "is damaged at line 1"),
    ] {
        fs::write(&file, contents).unwrap();
        assert!(stderr(gateway.admin("user add bob"), 1).contains(complaint));
        assert_eq!(gateway.get("alice", "api/machines").status, 401);
        assert_eq!(gateway.get("", "healthz").status, 503);
        assert_eq!(fs::read_to_string(&file).unwrap(), contents);
    }
}

#[test]
fn nobody_gets_in_off_the_record() {
    let gateway = Gateway::start(PLAIN);
    let _vm = gateway.backend("vm", "--renderer 2d");
    gateway.log_in("alice", "--may-control *");
    fs::remove_file(gateway.path("state/audit.log")).unwrap();
    fs::create_dir(gateway.path("state/audit.log")).unwrap();
    assert_eq!(
        [
            gateway.get("alice", "m/vm/thumbnail").status,
            gateway.try_password("", "alice", PASSWORD).status
        ],
        [500; 2]
    );
    assert!(super::open(&gateway, "alice", "m/vm/websockify").read().is_err());

    let stored = || fs::read_to_string(gateway.path("state/state.json")).unwrap();
    let before = stored();
    assert_eq!(before.matches("\"person\"").count(), 1);
    let order = serde_json::json!({ "machine": "vm", "right": "watch", "seconds": 60 });
    assert_eq!(gateway.post("alice", "api/shares", order).status, 500);
    for command in ["share add vm", "user add bob"] {
        assert!(stderr(gateway.admin(command), 1).contains("audit.log"));
    }
    assert_eq!(stored(), before);
    let withdrawal = gateway.admin("user allow alice --may-watch vm --no-may-control");
    assert!(stderr(withdrawal, 0).contains(r#"it lacks the line {"version":1,"#));
    assert!(stderr(gateway.admin("user allow alice --may-watch *"), 1).contains("audit.log"));
}

/// A gateway whose state is on a small disk of its own.
fn start_on_small_disk(config: &str) -> Gateway {
    let script = r#"mkdir -p inside/state && ln -s /proc/$$/cwd/state state && cd inside &&
        mount -t tmpfs -o size=256k tmpfs state && ln -s ../gateway.toml && exec "$0" "$@""#;
    Gateway::start_with(virtgpud_in_namespace(script), tempfile::tempdir().unwrap(), config)
}

#[test]
fn on_a_full_disk_it_is_unhealthy_and_access_can_still_be_taken_away() {
    let gateway = start_on_small_disk(&format!("{PLAIN}{IDLE_MACHINE}"));
    ["alice", "bob", "carol"].iter().for_each(|user| gateway.log_in(user, "--may-control *"));
    let links = [gateway.link("vm"), gateway.link_by("carol", "vm")];
    assert_eq!(gateway.get("", "healthz").status, 200);
    // Some other program takes each byte that comes free.
    let fill = || {
        let mut log =
            fs::File::options().append(true).open(gateway.path("state/audit.log")).unwrap();
        assert!(log.write_all(&[b' '; 1 << 20]).is_err());
    };

    fill();
    assert!(gateway.get("", "healthz").text().contains("is the disk full?"));
    let revoke = format!("share revoke https://host/{}", links[0]);
    for command in
        [&revoke, "user remove alice", "user allow carol --may-watch vm --no-may-control"]
    {
        fill();
        stdout(gateway.admin(command));
    }
    fill();
    let cookies = fs::read(gateway.path("bob.cookies")).unwrap();
    assert_eq!(gateway.request("bob", "api/login", &["-XDELETE"]).status, 204);
    fs::write(gateway.path("bob.cookies"), cookies).unwrap();
    assert_eq!(["alice", "bob"].map(|user| gateway.get(user, "api/machines").status), [401; 2]);
    assert_eq!(links.map(|link| gateway.get("", &format!("{link}about")).status), [403; 2]);

    fs::write(gateway.path("state/audit.log"), "").unwrap();
    assert_eq!(gateway.get("", "healthz").status, 200);
}

#[test]
fn a_change_under_a_wrong_clock_deletes_no_login_and_no_link() {
    let gateway = Gateway::start(IDLE_MACHINE);
    gateway.log_in("alice", "--may-control *");
    let link = gateway.link("vm");
    for ahead in ["+1d", "+50y"] {
        let mut command = virtgpud_behind(&format!(r#"exec faketime -f {ahead} "$0" "$@""#));
        command.args(Gateway::arguments("share add vm")).current_dir(gateway.path(""));
        stdout(command.output().unwrap());
    }
    assert_eq!(gateway.get("alice", "api/machines").status, 200);
    assert_eq!(gateway.get("", &format!("{link}about")).status, 200);
}

#[test]
fn a_mistake_in_the_config_file_is_named_and_changes_nothing() {
    let gateway =
        Gateway::start("\u{feff}\r\n[[rule]]\r\nusers = [' Alice']\r\n\r\nwatch = ['VM ']\r\n");
    let _vm = gateway.backend("vm", "--renderer 2d");
    gateway.log_in("alice", "");
    for (config, complaint) in [
        ("sandbox = 'on'", "line 1: expected one of enforce, best-effort, log, off"),
        ("\nListen = '127.0.0.1:1'", "line 2: unknown field `Listen`"),
        ("site = “https://a”", "curly quote"),
        ("login-time = 'soon'", "line 1"),
        ("[[rule]]\nusers = 'alice'", "line 2"),
        ("[machine.a]", "either a url"),
        ("[machine.'.a']\nvnc = 'localhost'", "does not start with a dot"),
        ("[machine.a]\nvnc = 'localhost:x'", "vnc takes HOST"),
        ("[machine.a]\nurl = 'https://localhost:1'", "needs a token-file"),
        ("[machine.a]\nvnc = 'localhost:1'\npassword-file = 'none'", "cannot read a password"),
        ("[openid]\nissuer = 'http://example.test'\nclient-id = 'a'", "must start with https://"),
        ("[proxy]\nuser-header = 'X-User'", "needs `from`"),
        ("tls-key = 'key.pem'", "go together"),
    ] {
        gateway.reload(config);
        assert!(gateway.log().lines().last().unwrap().contains(complaint), "{complaint}");
        assert_eq!(gateway.card("alice", "vm")["right"], "watch");
        let output = virtgpud()
            .args(Gateway::arguments("--listen 127.0.0.1:0"))
            .current_dir(gateway.path(""))
            .output()
            .unwrap();
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(complaint),
            "{output:?}"
        );
    }
}

#[test]
fn a_hung_gateway_is_replaced() {
    let gateway = Gateway::start("");
    gateway.log_in("alice", "--may-watch *");
    signal(gateway.child("gateway"), Signal::STOP);
    wait_until("it is noticed", || gateway.log().contains("it has not answered for 10s"));
    assert_eq!(gateway.get("alice", "api/machines").status, 200);
}
