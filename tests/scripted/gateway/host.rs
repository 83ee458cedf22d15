//! The gateway on a host that changes or lacks things, and behind a reverse proxy.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use super::{PLAIN, make_certificate, mock, start_vm};
use crate::support::{
    Backend, Browser, Gateway, Picture, nginx, stderr, stdout, virtgpud_behind,
    virtgpud_in_namespace, wait_until,
};

#[test]
fn a_renewed_certificate_is_served_without_a_signal() {
    let folder = tempfile::tempdir().unwrap();
    ["own", "new"].iter().for_each(|name| make_certificate(folder.path(), name));
    let gateway = Gateway::start_in(folder, "tls-cert = 'own.pem'\ntls-key = 'own.key'");
    fs::copy(gateway.path("own.pem"), gateway.path("old.pem")).unwrap();
    let serves = |certificate: &str| {
        let mut curl = Command::new("curl");
        curl.arg("--cacert").arg(gateway.path(certificate)).arg(gateway.url());
        curl.output().unwrap().status.success()
    };
    fs::rename(gateway.path("new.pem"), gateway.path("own.pem")).unwrap();
    wait_until("the key is missed", || gateway.log().contains("the old certificate still holds"));
    assert!(serves("old.pem"));
    fs::rename(gateway.path("new.key"), gateway.path("own.key")).unwrap();
    wait_until("the new one is served", || serves("own.pem"));
}

#[test]
fn names_are_looked_up_in_files_that_have_been_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let etc = folder.path().join("etc");
    fs::create_dir(&etc).unwrap();
    fs::write(etc.join("nsswitch.conf"), "hosts: files\n").unwrap();
    fs::write(etc.join("hosts"), "").unwrap();
    let address = mock(|_| Ok(())).replace("127.0.0.1", "desk.test");
    let script = r#"cp /etc/ld.so.cache etc && mount --bind etc /etc && exec "$0" "$@""#;
    let config = format!("[machine.desk]\nvnc = '{address}'\nunencrypted = true\nthumbnail = true");
    let gateway = Gateway::start_with(virtgpud_in_namespace(script), folder, &config);
    gateway.log_in("alice", "--may-watch *");
    gateway.wait_for_problem("alice", "desk", "its host's name cannot be looked up");
    fs::write(etc.join("new"), "127.0.0.1 desk.test\n").unwrap();
    fs::rename(etc.join("new"), etc.join("hosts")).unwrap();
    gateway.reload(&config);
    gateway.wait_for_problem("alice", "desk", "it has hung up");
}

#[test]
fn without_ipv6_all_addresses_are_those_of_ipv4() {
    // In a network of its own, since it listens on every address.
    let script = r#"exec unshare --map-root-user --net strace -D -o/dev/null -einject=socket:error=EAFNOSUPPORT:when=1 "$0" "$@""#;
    let mut command = virtgpud_behind(script);
    command.args(["gateway", "--config=/dev/null", "--state=state", "--listen=[::]:8443"]);
    Backend::spawn(&mut command, tempfile::tempdir().unwrap()).ready("listens on 0.0.0.0:8443");
}

#[test]
fn a_socket_s_path_that_is_too_long_is_called_so() {
    let path = "x".repeat(120);
    let gateway = Gateway::start(&format!("[machine.deep]\nvnc = 'unix:{path}'\nthumbnail = true"));
    gateway.log_in("alice", "--may-watch *");
    gateway.wait_for_problem("alice", "deep", "longer than the 107 bytes");
    let complaint = stderr(gateway.admin(&format!("--listen unix:{path}")), 1);
    assert!(complaint.contains("at most 107 bytes"), "{complaint}");
}

#[test]
fn it_works_behind_nginx_under_a_sub_path() {
    let reserved = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = reserved.local_addr().unwrap().port();
    let site = format!("https://vm.test:{port}/vms");
    let gateway = Gateway::start(&format!("{PLAIN}site = '{site}'\n[proxy]\nfrom = ['127.0.0.1']"));
    let log = gateway.log();
    let target = log.split("listens on ").nth(1).unwrap().lines().next().unwrap();
    make_certificate(&gateway.path(""), "proxy");
    let location = nginx::from_manual("gateway.md").replace("127.0.0.1:8443", target);
    let tls = "ssl_certificate proxy.pem; ssl_certificate_key proxy.key;";
    drop(reserved);
    let _nginx = nginx::start(
        &gateway.path(""),
        port,
        &format!("listen 127.0.0.1:{port} ssl; {tls} {location}"),
    );
    let card = Picture::test_card(480, 300);
    let (_backend, _vm, [mut keyboard, ..]) = start_vm(&gateway, "demo", &card, "");
    stdout(gateway.admin("user add alice --may-control *"));

    let mut browser = Browser::start();
    browser.log_in(&format!("{site}/m/demo"), "alice");
    browser.wait_for_element("body.connected");
    browser.wait_for(&card);
    browser.click("#home .share #make");
    browser.wait_for_text("shown above");
    let link = browser.evaluate("document.querySelector('#link').value");
    assert!(link.as_str().unwrap().starts_with(&format!("{site}/s/")), "{link}");
    browser = browser.visit(&format!("{site}/{}", gateway.link("demo --control")));
    browser.press("a");
    keyboard.expect_keys("+30 -30");
    browser.assert_no_errors();
}
