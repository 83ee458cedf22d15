//! Passwords, OpenID Connect, and a proxy's header.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{make_certificate, start_vm};
use crate::support::{
    Browser, Gateway, PASSWORD, Picture, Process, SOURCE, artifact, stderr, stdout, wait_until,
};

#[test]
fn a_strangers_guesses_lock_nobody_out() {
    let gateway = Gateway::start("[proxy]\nfrom = ['127.0.0.1']");
    gateway.log_in("alice", "");
    let (is_over, is_crowded) = (AtomicBool::new(false), AtomicBool::new(false));
    let guess = || {
        while !is_over.load(Relaxed) {
            let options = ["--json", r#"{"user": "alice", "password": "a wrong guess"}"#];
            let status = gateway.request("stranger", "api/login", &options).status;
            is_crowded.fetch_or(status == 429, Relaxed);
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
            &Gateway::arguments(&format!("user add {name} --watch a*")),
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
    stdout(gateway.admin("user add root --control *"));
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
    ask("127.0.0.2", "m/vm/thumbnail", &["X-User: lee", "X-Forwarded-For: 192.0.2.66, 192.0.2.7"]);
    assert!(
        fs::read_to_string(gateway.path("state/audit.log"))
            .unwrap()
            .contains(r#""who":"proxy:lee","from":"192.0.2.7""#)
    );
}

#[test]
fn a_real_openid_provider_logs_people_in() {
    let folder = tempfile::tempdir().unwrap();
    make_certificate(folder.path(), "provider");
    fs::write(folder.path().join("secret"), "the secret\n").unwrap();
    let mut node = Command::new("node");
    node.arg(format!("{SOURCE}/tests/browser/provider.js"))
        .current_dir(&folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut provider =
        Process::start(node.stderr(File::create(artifact("-provider.log")).unwrap()));
    let mut lines = BufReader::new(provider.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let issuer = lines.find(|line| line.starts_with("https:")).unwrap();
    let config = format!(
        "[[rule]]\nusers = ['group:ops']\ncontrol = ['*']\n[openid]\nlabel = '<b>Example</b>'\nissuer = '{issuer}'\n\
         client-id = 'vms'\nclient-secret-file = 'secret'\nca-file = 'provider.pem'"
    );
    let (gateway, card) = (Gateway::start_in(folder, &config), Picture::test_card(300, 200));
    writeln!(provider.0.stdin.as_ref().unwrap(), "{}", gateway.url()).unwrap();
    lines.find(|line| line == "ready").unwrap();
    let _vm = start_vm(&gateway, "vm", &card, "");

    let mut browser = Browser::start();
    let log_in = |browser: &mut Browser, name: &str| {
        browser.run("await page.context().clearCookies()");
        browser.go_to(&format!("{}m/vm/", gateway.url()));
        browser.wait_for_text("Log in with <b>Example</b>");
        browser.click("#openid");
        browser.run(&format!(
            "await page.fill('[name=login]', '{name}'); await page.fill('[name=password]', 'any');
             await page.click('button'); await page.click('button:text(\"Continue\")')"
        ));
    };
    log_in(&mut browser, "impostor");
    browser.wait_for_text("has not verified the address kim@example.org");
    browser.save_page("unverified");
    log_in(&mut browser, "kim");
    browser.wait_for_element("body.connected");
    browser.wait_for(&card);
    gateway.wait_for_audit("open openid:kim@example.org vm pictures");

    // Another browser's answer from the provider logs this one in neither with nor without an attempt of its own.
    let answer =
        browser.run("return tools.requests.findLast((url) => url.includes('/openid/callback?'))");
    let answer = answer.as_str().unwrap().strip_prefix(&gateway.url()).unwrap();
    for problem in ["taken too long", "begun another login"] {
        gateway.get("thief", answer);
        assert!(gateway.get("thief", "api/login").text().contains(problem));
        assert_eq!(gateway.get("thief", "api/machines").status, 401);
        gateway.get("thief", "openid/start");
    }
}
