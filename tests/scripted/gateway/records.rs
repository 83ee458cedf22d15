//! What the gateway stores, its config file, and its own failures.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::Value;

use super::PLAIN;
use crate::support::{Gateway, PASSWORD, SOURCE, signal, stderr, stdout, virtgpud, wait_until};

#[test]
fn a_kill_at_any_system_call_leaves_the_old_state_or_the_new() {
    let gateway = Gateway::start("");
    gateway.log_in("alice", "--watch *");
    let count = || {
        let state: Value =
            serde_json::from_slice(&fs::read(gateway.path("state/state.json")).unwrap()).unwrap();
        state["shares"].as_object().unwrap().len()
    };
    for call in ["flock", "openat", "write", "fsync", "rename", "close"] {
        for time in 1.. {
            let (before, mut strace) = (count(), std::process::Command::new("strace"));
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
    let gateway = Gateway::start("");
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

    for (contents, complaint) in
        [(r#"{"version": 2}"#, "needs a newer virtgpud"), ("{\"version\": 1, ", "cannot read")]
    {
        fs::write(&file, contents).unwrap();
        assert!(stderr(gateway.admin("user add bob"), 1).contains(complaint));
        assert_eq!(gateway.get("alice", "api/machines").status, 401);
        assert_eq!(fs::read_to_string(&file).unwrap(), contents);
    }
}

#[test]
fn nobody_gets_in_off_the_record() {
    let gateway = Gateway::start(PLAIN);
    let _vm = gateway.backend("vm", "--renderer 2d");
    gateway.log_in("alice", "--control *");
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
    gateway.log_in("alice", "--watch *");
    signal(gateway.child("gateway"), Signal::STOP);
    wait_until("it is noticed", || gateway.log().contains("it has not answered for 10s"));
    assert_eq!(gateway.get("alice", "api/machines").status, 200);
}
