//! Files out of the guest.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::{start, url_at};
use crate::support::{Backend, Browser, signal, stderr, stdout, virtgpud};

/// A folder with a `secret`, and the option that offers the folder `out` in it.
fn place() -> (TempDir, String) {
    let place = tempfile::tempdir().unwrap();
    fs::create_dir_all(place.path().join("out/sub")).unwrap();
    fs::write(place.path().join("secret"), "secret").unwrap();
    let option = format!("--downloads {}/out", place.path().display());
    (place, option)
}

/// The answer's status, its type and its body. `more` is added to the query.
fn get(backend: &Backend, route: &str, name: &str, more: &str) -> [String; 3] {
    let url = url_at(backend, &format!("http://{}/{route}", backend.web_address())) + more;
    let mut curl = Command::new("curl");
    curl.args(["-sSG", "-m", "60", "-w", "\n%{content_type}\n%{http_code}", &url]);
    let answer = stdout(curl.args(["--data-urlencode", &format!("name={name}")]).output().unwrap());
    let mut parts = answer.rsplitn(3, '\n').map(String::from);
    [(); 3].map(|()| parts.next().unwrap())
}

#[test]
fn the_panel_lists_folders_and_saves_files() {
    let (place, option) = place();
    let odd = "<b>Grüße & 100%.txt";
    let large: Vec<_> =
        (0..3_000_001u32).map(|it| (it.wrapping_mul(0x9e37_79b9) >> 24) as u8).collect();
    fs::write(place.path().join("out").join(odd), "").unwrap();
    fs::write(place.path().join("out/sub/model.bin"), &large).unwrap();
    let (backend, _vm, _) = start(&option);
    let mut browser = Browser::open(&backend.url());
    browser.click("#get");
    browser.wait_for_text(odd);
    browser.save_page("downloads");
    let (name, content) = browser.save_file(|browser| browser.choose_entry(odd));
    assert!(name.ends_with("Grüße & 100%.txt") && content.is_empty(), "{name}");

    browser.click("#get");
    browser.choose_entry("sub");
    let (name, content) = browser.save_file(|browser| browser.choose_entry("model.bin"));
    assert!(name == "model.bin" && content == large, "{name}");

    browser.click("#get");
    browser.wait_for_text("3.0 MB");
    fs::remove_file(place.path().join("out/sub/model.bin")).unwrap();
    browser.choose_entry("model.bin");
    browser.wait_for_text("model.bin was not downloaded. No such file");
    browser.assert_no_errors();
}

#[test]
fn nothing_leads_out_of_the_folder() {
    let (place, option) = place();
    let out = place.path().join("out");
    fs::write(out.join("page.html"), "<script>").unwrap();
    fs::write(out.join(OsStr::from_bytes(b"\xff")), "").unwrap();
    let secret = place.path().join("secret");
    for (link, target) in
        [("inner", "page.html".as_ref()), ("up", "..".as_ref()), ("far", &*secret)]
    {
        symlink(target, out.join(link)).unwrap();
    }
    stdout(Command::new("mkfifo").arg(out.join("pipe")).output().unwrap());
    let (backend, _vm, _) = start(&option);

    let listing: Value = serde_json::from_str(&get(&backend, "downloads", "", "")[2]).unwrap();
    let entries = listing["entries"].as_array().unwrap();
    let mut names: Vec<_> = entries.iter().map(|it| it["name"].as_str().unwrap()).collect();
    names.sort();
    assert_eq!((names, &listing["isPartial"]), (vec!["inner", "page.html", "sub"], &true.into()));
    for name in ["far", "up/secret", "../secret", "sub/../../secret", secret.to_str().unwrap()] {
        let [status, _, body] = get(&backend, "download", name, "");
        assert!(status == "404" && body.contains("leads out of the folder"), "{name}: {body}");
    }
    for (route, name) in
        [("download", "pipe"), ("download", "sub"), ("downloads", "pipe"), ("downloads", "up")]
    {
        assert_eq!(get(&backend, route, name, "")[0], "404", "{route} {name}");
    }
    for route in ["download", "downloads"] {
        assert_eq!(get(&backend, route, "inner", "&watch=true")[0], "403");
    }

    // A new console still serves the folder that was named, whatever has taken its place.
    fs::rename(&out, place.path().join("moved")).unwrap();
    symlink("/etc", &out).unwrap();
    signal(backend.child("console"), Signal::KILL);
    backend.wait_for_status("/processes/console/failures", 1);
    assert_eq!(
        get(&backend, "download", "inner", ""),
        ["200", "application/octet-stream", "<script>"]
    );
    assert_eq!(get(&backend, "download", "passwd", "")[0], "404");

    let mut again = virtgpud();
    again.args(["--socket-path", "gpu.sock"]).args(option.split(' ')).current_dir(&place);
    let message = stderr(again.output().unwrap(), 1);
    assert!(message.contains("a link that a guest could have made"), "{message}");
}

#[test]
fn no_folder_is_offered_unasked() {
    let (backend, _vm, _) = start("");
    let [status, _, body] = get(&backend, "downloads", "", "");
    assert!(status == "403" && body.contains("--downloads"), "{body}");
}
