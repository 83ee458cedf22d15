//! Rules, watchers, the end of a right, other sites, and `/metrics`.

use std::fs;
use std::io::{Read, Write, copy};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;

use rustix::process::Resource;
use serde_json::json;
use tokio_tungstenite::tungstenite::Message;

use super::{IDLE_MACHINE, PLAIN, expect_end, mock, open, start_vm, try_open};
use crate::input::{Device, INPUT};
use crate::limits::set_limit;
use crate::remote::serve;
use crate::support::{Backend, Gateway, Picture, stall, stdout, virtgpud_behind, wait_until};

fn key(scancode: u32, down: bool) -> Message {
    Message::text(json!({ "kind": "key", "scancode": scancode, "down": down }).to_string())
}

#[test]
fn rules_say_who_may_watch_and_who_may_control() {
    let gateway = Gateway::start(
        "[[rule]]\nusers = ['*']\nwatch = ['ci-?']\n[[rule]]\nusers = ['B*']\ncontrol = ['CI-1']",
    );
    let _vms = ["ci-1", "ci-2", "ci-10"].map(|name| gateway.backend(name, "--renderer 2d"));
    gateway.log_in("alice", "");
    gateway.log_in("bob", "--may-control ci-10");
    let rights = |user| {
        json!(["ci-1", "ci-2", "ci-10"].map(|name| gateway.card(user, name)["right"].clone()))
    };
    assert_eq!(
        [rights("alice"), rights("bob")],
        [json!(["watch", "watch", null]), json!(["control", "watch", "control"])]
    );

    for route in ["about", "thumbnail", "session", "websockify", "sound", "clipboard"] {
        let [hidden, missing] =
            ["ci-10", "other"].map(|name| gateway.get("alice", &format!("m/{name}/{route}")));
        assert_eq!((hidden.status, hidden.body), (403, missing.body));
        assert_eq!(gateway.get("stranger", &format!("m/ci-1/{route}")).status, 401);
    }
    for (method, route) in [
        ("GET", "clipboard"),
        ("GET", "microphone"),
        ("GET", "downloads"),
        ("GET", "download?name=a"),
        ("PUT", "clipboard"),
        ("POST", "files?name=a"),
    ] {
        assert_eq!(
            gateway.request("alice", &format!("m/ci-1/{route}"), &["-X", method]).status,
            403
        );
    }
    for route in ["status", "type", "..%2Fv1%2Fstatus"] {
        assert_eq!(gateway.get("bob", &format!("m/ci-1/{route}")).status, 404);
    }
    assert_eq!(gateway.get("bob", "m/ci-3/about").status, 404);
    assert_eq!(gateway.get("alice", "m/ci-1/about?watch=false").json()["viewOnly"], true);
    let order = json!({ "machine": "ci-1", "right": "watch", "seconds": 60 });
    assert_eq!(gateway.post("alice", "api/shares", order.clone()).status, 403);
    let id = gateway.post("bob", "api/shares", order).json()["id"].clone();
    assert_eq!(
        gateway
            .request("alice", &format!("api/shares/{}", id.as_str().unwrap()), &["-X", "DELETE"])
            .status,
        404
    );
}

#[test]
fn a_watcher_moves_nothing_even_on_a_backend_that_would_obey() {
    let (backend, _vm) = serve(&Picture::test_card(200, 100), INPUT);
    let ([mut keyboard, tablet, _], target) = (Device::all(&backend), backend.web_address());
    // The backend never learns that this is a watcher.
    let relay = mock(move |mut near| {
        let (mut far, mut head) = (TcpStream::connect(&target)?, [0; 4096]);
        let length = near.read(&mut head)?;
        far.write_all(
            String::from_utf8_lossy(&head[..length]).replace("watch=", "other=").as_bytes(),
        )?;
        let (mut near_out, mut far_in) = (near.try_clone()?, far.try_clone()?);
        std::thread::spawn(move || copy(&mut far_in, &mut near_out));
        copy(&mut near, &mut far).map(drop)
    });
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("token"), backend.url().split_once('=').unwrap().1).unwrap();
    let gateway = Gateway::start_in(
        folder,
        &format!("{PLAIN}[machine.far]\nurl = 'http://{relay}'\ntoken-file = 'token'"),
    );
    gateway.log_in("watcher", "--may-watch far");
    gateway.log_in("owner", "--may-control far");
    assert_eq!(gateway.get("watcher", "m/far/about").json()["viewOnly"], false);

    let [mut session, mut pictures] =
        ["session", "websockify"].map(|it| open(&gateway, "watcher", &format!("m/far/{it}")));
    session.send(key(30, true)).unwrap();
    let (letter, click, resize) =
        ([4, 1, 0, 0, 0, 0, 0, b'a'], [5, 1, 0, 9, 0, 9], [251, 0, 3, 0, 2, 0, 0, 0]);
    let (fences, fence) =
        ([2, 0, 0, 1, 255, 255, 254, 200], [248, 0, 0, 0, 128, 0, 0, 0, 4, b's', b'e', b'e', b'n']);
    for byte in [&b"RFB 003.008\n\x01\x01"[..], &fences, &letter, &click, &resize, &fence].concat()
    {
        pictures.send(Message::binary(vec![byte])).unwrap();
    }
    while !pictures.read().unwrap().into_data().windows(4).any(|it| it == b"seen") {}
    // A round trip is known once a pong has followed the key.
    while !session
        .read()
        .unwrap()
        .to_text()
        .is_ok_and(|it| it.contains("milliseconds") && !it.contains("null"))
    {}
    let mut owner = open(&gateway, "owner", "m/far/session");
    owner.send(key(48, true)).unwrap();
    keyboard.expect_keys("+48");
    drop(owner);
    keyboard.expect_keys("-48");
    assert!(tablet.is_quiet());
    assert_eq!(backend.status()["heads"][0]["mode"]["width"], 1280);
}

#[test]
fn whatever_ends_a_right_ends_its_open_consoles() {
    let rule = "[[rule]]\nusers = ['ruled']\ncontrol = ['*']";
    let gateway = Gateway::start(&format!("{PLAIN}{rule}"));
    let (_backend, _vm, [mut keyboard, ..]) =
        start_vm(&gateway, "vm", &Picture::solid(64, 64, 1), "");
    let share = |options: &str| gateway.link(&format!("vm --control {options}"));
    let mut check = |user: &str, place: &str, end: &dyn Fn()| {
        let mut session = open(&gateway, user, &format!("{place}session"));
        session.send(key(30, true)).unwrap();
        keyboard.expect_keys("+30");
        let before = gateway.audit().iter().filter(|it| it.starts_with("cut-off")).count();
        std::thread::scope(|scope| {
            scope.spawn(|| expect_end(session));
            end();
        });
        keyboard.expect_keys("-30");
        wait_until("it is on record", || {
            gateway.audit().iter().filter(|it| it.starts_with("cut-off")).count() > before
        });
        assert!(matches!(gateway.get(user, &format!("{place}clipboard")).status, 401 | 403));
    };
    let link = share("--for 1h");
    check("", &link, &|| drop(stdout(gateway.admin(&format!("share revoke http://host/{link}")))));
    check("", &share("--for 4s"), &|| {});
    for (user, command) in [
        ("a", "user remove a"),
        ("b", "user password b"),
        ("c", "user allow c --may-watch vm --no-may-control"),
    ] {
        gateway.log_in(user, "--may-control vm");
        check(user, "m/vm/", &|| drop(stdout(gateway.admin(command))));
    }
    gateway.log_in("leaver", "--may-control vm");
    check("leaver", "m/vm/", &|| drop(gateway.request("leaver", "api/login", &["-X", "DELETE"])));
    gateway.log_in("ruled", "");
    check("", &gateway.link_by("ruled", "vm"), &|| gateway.reload(PLAIN));
}

#[test]
fn a_machine_that_leaves_the_config_file_takes_its_consoles_and_links_with_it() {
    let (backend, _vm) = serve(&Picture::test_card(200, 100), INPUT);
    let [mut keyboard, ..] = Device::all(&backend);
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("token"), backend.url().split_once('=').unwrap().1).unwrap();
    let config = format!(
        "{PLAIN}[machine.far]\nurl = 'http://{}'\ntoken-file = 'token'\n",
        backend.web_address()
    );
    let gateway = Gateway::start_in(folder, &config);
    gateway.log_in("owner", "--may-control *");
    let link = gateway.link("far --control");
    let mut sessions = [("owner", "m/far/"), ("", &link)]
        .map(|(user, place)| open(&gateway, user, &format!("{place}session")));

    gateway.reload(&format!("{config}{IDLE_MACHINE}"));
    for session in &mut sessions {
        session.send(key(30, true)).unwrap();
        session.send(key(30, false)).unwrap();
        keyboard.expect_keys("+30 -30");
    }
    std::thread::scope(|scope| {
        sessions.into_iter().for_each(|session| drop(scope.spawn(|| expect_end(session))));
        gateway.reload(PLAIN);
    });
    gateway.wait_for_audit("cut-off owner far session");
    gateway.reload(&config);
    assert_eq!(gateway.get("owner", "m/far/about").status, 200);
    assert_eq!(gateway.get("", &format!("{link}about")).status, 403);
}

#[test]
fn watchers_neither_crowd_out_the_owner_nor_fill_the_audit_log() {
    let gateway = Gateway::start(PLAIN);
    let (_backend, _vm, [mut keyboard, ..]) =
        start_vm(&gateway, "vm", &Picture::solid(64, 64, 1), "");
    gateway.log_in("watcher", "--may-watch vm");
    gateway.log_in("owner", "--may-control vm");
    let watch = || try_open(&gateway, "watcher", "m/vm/websockify");
    let crowd: Vec<_> = std::iter::repeat_with(watch).map_while(Result::ok).collect();
    assert_eq!((crowd.len(), watch().err()), (48, Some(429)));
    open(&gateway, "owner", "m/vm/websockify").read().unwrap();
    drop(crowd);
    wait_until("the watcher has to wait", || {
        (0..50).for_each(|_| drop(watch()));
        gateway.get("watcher", "m/vm/sound").text().contains("too often")
    });
    let mut session = open(&gateway, "owner", "m/vm/session");
    session.send(key(30, true)).unwrap();
    keyboard.expect_keys("+30");
    drop(session);
    keyboard.expect_keys("-30");
}

#[test]
fn requests_from_other_sites_are_refused() {
    let gateway = Gateway::start("");
    let _vm = gateway.backend("vm", "--renderer 2d");
    gateway.log_in("alice", "--may-control *");
    let (own, downgraded) = (
        format!("Origin: https://{}", gateway.web_address()),
        format!("Origin: http://{}", gateway.web_address()),
    );
    for path in ["api/machines", "m/vm/about", "m/vm/session", "metrics"] {
        for header in [
            "Origin: https://other.test",
            "Origin: null",
            "Origin: https://127.0.0.1:1",
            &downgraded,
            "Sec-Fetch-Site: same-site",
        ] {
            assert_eq!(
                gateway.request("alice", path, &["-H", header]).status,
                403,
                "{path} with {header}"
            );
        }
    }
    assert_eq!(gateway.request("alice", "m/vm/about", &["-H", &own]).status, 200);
    let followed = gateway.request(
        "alice",
        "m/vm/",
        &["-H", "Sec-Fetch-Site: cross-site", "-H", "Sec-Fetch-Dest: document"],
    );
    assert!(followed.status == 200 && followed.headers.contains("frame-ancestors 'none'"));
    assert_eq!(
        gateway
            .request("", "api/login", &["-d", r#"{"user": "alice", "password": "correct horse"}"#])
            .refusal(),
        "415 wrong-content-type"
    );
    let cookie = gateway.try_password("", "alice", crate::support::PASSWORD).headers;
    assert!(
        ["__Host-virtgpud-login=", "HttpOnly", "SameSite=Lax", "Secure"]
            .iter()
            .all(|it| cookie.contains(it)),
        "{cookie}"
    );

    gateway.reload(&format!("{PLAIN}site = 'https://vms.test'"));
    let mut socket = TcpStream::connect(gateway.web_address()).unwrap();
    socket.write_all(b"GET / HTTP/1.1\r\nHost: rebound.test\r\nConnection: close\r\n\r\n").unwrap();
    assert!(std::io::read_to_string(socket).unwrap().contains("allow it with --site"));
    let behind_proxy = |origin| {
        let options = ["-H", "Host: vms.test", "-H", origin, "-o/dev/null", "-w%{http_code}"];
        stdout(
            std::process::Command::new("curl")
                .args(options)
                .arg(gateway.web_address())
                .output()
                .unwrap(),
        )
    };
    assert_eq!(
        ["Origin: https://vms.test", "Origin: http://vms.test"].map(behind_proxy),
        ["200", "403"]
    );
}

#[test]
fn one_page_of_metrics_covers_all_machines() {
    const TOKEN: &str = "0123456789abcdef";
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("token"), TOKEN).unwrap();
    let gone = mock(|_| Ok(()));
    let gateway = Gateway::start_in(
        folder,
        &format!("metrics-token-file = 'token'\n[machine.gone]\nvnc = '{gone}'\nthumbnail = true"),
    );
    let _vms = (
        start_vm(&gateway, "a", &Picture::solid(64, 64, 1), ""),
        gateway.backend("b", "--renderer 2d"),
    );
    let scrape = |token: &str| {
        gateway.request("", "metrics", &["-H", &format!("Authorization: Bearer {token}")])
    };
    let all = scrape(TOKEN).text();
    let samples = "virtgpud_running{vm=\"a\"} 1\nvirtgpud_running{vm=\"b\"} 0\n";
    for part in [samples, "virtgpud_up{vm=\"b\"} 1\n", "virtgpud_up{vm=\"gone\"} 0\n"] {
        assert!(all.contains(part), "{all}");
    }
    assert!(all.matches("# TYPE virtgpud_running ").count() == 1 && all.ends_with("# EOF\n"));
    assert_eq!(scrape("wrong").status, 401);
    gateway.log_in("bob", "--may-watch b");
    let own = gateway.get("bob", "metrics").text();
    assert!(own.contains("vm=\"b\"") && !own.contains("vm=\"a\""), "{own}");
}

#[test]
fn connections_that_never_read_their_file_shut_nobody_out() {
    let gateway = Gateway::start(PLAIN);
    // So that it takes fewer to fill it.
    set_limit(gateway.child("gateway"), Resource::Nofile, 128);
    let _stalled = stall(&gateway.web_address(), "/cards.js", 140);
    gateway.log_in("alice", "--may-watch *");
    assert_eq!(gateway.get("alice", "api/machines").status, 200);
}

#[test]
fn a_unix_socket_is_open_to_a_proxy_of_another_user_only_on_request() {
    let cases = [("", 0o600), ("socket-mode = 660", 0o660), ("socket-mode = '0666'", 0o666)];
    for (config, mode) in cases {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("gateway.toml"), config).unwrap();
        let mut command = virtgpud_behind(r#"umask 0; exec "$0" "$@""#);
        command.args(Gateway::arguments("--listen unix:socket"));
        let gateway = Backend::spawn(&mut command, folder).ready("the gateway listens");
        assert_eq!(gateway.path("socket").metadata().unwrap().mode() & 0o777, mode);
    }
}
