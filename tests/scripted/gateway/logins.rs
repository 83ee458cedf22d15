//! Passwords, and a proxy's header.

use std::fs;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::support::{Gateway, PASSWORD, stderr, stdout, wait_until};

#[test]
fn a_strangers_guesses_lock_nobody_out() {
    let gateway = Gateway::start("[proxy]\nfrom = ['127.0.0.1']");
    gateway.log_in("alice", "");
    let (is_over, is_crowded) = (AtomicBool::new(false), AtomicBool::new(false));
    let guess = || {
        while !is_over.load(Relaxed) {
            let options = ["--json", r#"{"user": "alice", "password": "a wrong guess"}"#];
            let refusal = gateway.request("stranger", "api/login", &options).refusal();
            is_crowded.fetch_or(refusal == "429 rate-limited", Relaxed);
        }
    };
    let statuses = std::thread::scope(|scope| {
        (0..9).for_each(|_| drop(scope.spawn(guess)));
        wait_until("the free guesses are gone, and their line is full", || {
            is_crowded.load(Relaxed)
                && gateway.audit().iter().filter(|it| *it == "login-failed alice").count() > 5
        });
        // A browser that she has used before at the same address, and a new one elsewhere.
        let right = format!(r#"{{"user": "alice", "password": "{PASSWORD}"}}"#);
        let statuses = [("alice", "127.0.0.1"), ("new", "192.0.2.7")].map(|(cookies, from)| {
            gateway
                .request(
                    cookies,
                    "api/login",
                    &["-H", &format!("X-Forwarded-For: {from}"), "--json", &right],
                )
                .status
        });
        is_over.store(true, Relaxed);
        statuses
    });
    assert_eq!(statuses, [204; 2]);
    assert_eq!(
        ["alice", "new", "stranger"].map(|it| gateway.get(it, "api/machines").status),
        [200, 200, 401]
    );
}

#[test]
fn users_are_added_with_passwords_as_people_save_them() {
    let gateway = Gateway::start("");
    assert!(gateway.log().contains("nobody can log in yet"));
    let add = |name: &str, input: &str| {
        gateway.run_with_input(
            &Gateway::arguments(&format!("user add {name} --may-watch a*")),
            input.as_bytes(),
        )
    };
    stdout(add("Kim", "\u{feff}\r\ngeheim öß\r\n\r\n"));
    assert_eq!(gateway.try_password("", "KIM", "geheim öß").status, 204);
    assert!(stderr(add("kim", PASSWORD), 1).contains("there is a user kim already"));
    assert!(stderr(add("lee", "short"), 1).contains("from 8 to"));
    assert!(stderr(add("lee", "copied badly \n"), 1).contains("ends with a space"));
    assert!(stderr(add("openid:lee", PASSWORD), 2).contains("a name has"));
    assert!(stderr(gateway.admin("user remove lee"), 1).contains("there is no user lee"));
    assert_eq!(stdout(gateway.admin("user list")), "NAME  WATCHES  CONTROLS\nkim   a*\n");
    let stored = fs::read_to_string(gateway.path("state/state.json")).unwrap();
    let cookie = fs::read_to_string(gateway.path(".cookies")).unwrap();
    assert!(stored.contains("$argon2id$") && !stored.contains("geheim"));
    assert!(!stored.contains(cookie.split("login\t").nth(1).unwrap().lines().next().unwrap()));
}

#[test]
fn a_proxy_is_believed_and_nobody_else() {
    let rule = "[[rule]]\nusers = ['group:ops']\ncontrol = ['*']\n[[rule]]\nusers = ['proxy:lee']\nwatch = ['*']";
    let gateway = Gateway::start(&format!(
        "{rule}\n[proxy]\nfrom = ['127.0.0.2']\nuser-header = 'X-User'\ngroups-header = 'X-Groups'"
    ));
    let _vm = gateway.backend("vm", "--renderer 2d");
    stdout(gateway.admin("user add root --may-control *"));
    let ask = |from: &str, path: &str, headers: &[&str]| {
        let options: Vec<_> =
            headers.iter().flat_map(|it| ["-H", it]).chain(["--interface", from]).collect();
        gateway.request("", path, &options)
    };
    let right =
        |headers| ask("127.0.0.2", "api/machines", headers).json()["machines"][0]["right"].clone();
    assert_eq!(right(&["X-User: kim", "X-Groups: dev, ops"]), "control");
    assert_eq!(right(&["x-user: Lee"]), "watch");
    assert!(right(&["X-User: root"]).is_null());
    assert_eq!(ask("127.0.0.1", "api/machines", &["X-User: lee"]).status, 401);
    assert_eq!(ask("127.0.0.2", "api/machines", &["X-User: lee", "X-User: kim"]).status, 401);
    for (hops, client) in [
        ("192.0.2.66, 192.0.2.7", "192.0.2.7"),
        ("198.51.100.7:50412", "198.51.100.7"),
        ("[2001:db8::7]:50412, 127.0.0.2:80", "2001:db8::7"),
        ("[2001:db8::8]", "2001:db8::8"),
    ] {
        let hops = format!("X-Forwarded-For: {hops}");
        ask("127.0.0.2", "m/vm/clipboard", &["X-User: kim", "X-Groups: ops", &hops]);
        let log = fs::read_to_string(gateway.path("state/audit.log")).unwrap();
        assert!(log.contains(&format!(r#""who":"proxy:kim","from":"{client}""#)), "{log}");
    }
}
