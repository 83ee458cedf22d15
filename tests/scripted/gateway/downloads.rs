//! Files out of the guest, and the microphone, through the gateway.

use std::fs::{self, File};
use std::io::{self, Read};
use std::process::{Command, Stdio};

use super::{PLAIN, open, try_open};
use crate::support::{Gateway, Process, stdout, wait_until};

#[test]
fn a_download_is_on_record_and_ends_with_its_right() {
    const LARGE_BYTES: u64 = 8 << 30;
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("plan.html"), "<script>").unwrap();
    File::create(folder.path().join("large")).unwrap().set_len(LARGE_BYTES).unwrap();
    let gateway = Gateway::start(PLAIN);
    let options = format!("--renderer 2d --downloads {}", folder.path().display());
    let _backend = gateway.backend("cad", &options);
    gateway.log_in("owner", "--may-control cad");
    assert_eq!(
        gateway.get("owner", "m/cad/downloads").json()["entries"].as_array().unwrap().len(),
        2
    );
    assert_eq!(gateway.get("owner", "m/cad/download?name=plan.html").text(), "<script>");
    gateway.wait_for_audit("list owner cad ");
    gateway.wait_for_audit("download owner cad plan.html");

    let mut curl = Command::new("curl");
    curl.arg("-sb").arg(gateway.path("owner.cookies")).stdout(Stdio::piped());
    let url = format!("http://{}/m/cad/download?name=large", gateway.web_address());
    let mut curl = Process::start(curl.arg(url));
    let mut download = curl.0.stdout.take().unwrap();
    download.read_exact(&mut [0]).unwrap();
    stdout(gateway.admin("user remove owner"));
    wait_until("the login has ended", || gateway.get("owner", "m/cad/about").status == 401);
    assert!(io::copy(&mut download, &mut io::sink()).unwrap() < LARGE_BYTES / 2);
    assert!(!curl.wait().success());
}

#[test]
fn only_those_who_control_may_speak() {
    let gateway = Gateway::start(PLAIN);
    let _backend = gateway.backend("cad", "--renderer 2d --sound-socket sound");
    gateway.log_in("watcher", "--may-watch cad");
    gateway.log_in("owner", "--may-control cad");
    let offers = |user| gateway.get(user, "m/cad/about").json()["hasMicrophone"].clone();
    assert_eq!([offers("watcher"), offers("owner")], [false, true]);
    assert_eq!(try_open(&gateway, "watcher", "m/cad/microphone").err(), Some(403));
    let _speaking = open(&gateway, "owner", "m/cad/microphone");
    gateway.wait_for_audit("open owner cad microphone");
}
