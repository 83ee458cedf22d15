//! The token in the address, and proxies in front of the page.

use std::env;
use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use super::{screen, start, url_at};
use crate::agent::{AGENT, Agent};
use crate::support::{Backend, Browser, Engine, Process, SOURCE, wait_until};

in_both_browsers!(the_token_leaves_the_address_and_a_wrong_one_is_asked_for);

fn the_token_leaves_the_address_and_a_wrong_one_is_asked_for(engine: Engine) {
    let (backend, _vm, [mut keyboard, ..]) = start("");
    let (site, mut browser) =
        (format!("http://{}/", backend.web_address()), Browser::headless(engine));
    browser.go_to(&format!("{site}?token=wrong"));
    browser.wait_for_text("That token does not open this console");
    browser.save_page("wrong-token");
    let url = backend.url();
    browser.run(&format!("await page.keyboard.type('{}\\n')", url.split_once('=').unwrap().1));
    browser.wait_for_element("body.connected");
    browser.press("a");
    keyboard.expect_keys("+30 -30");

    browser = browser.visit(&format!("{url}&head=0"));
    assert_eq!(browser.evaluate("location.href"), format!("{site}?head=0"));
    browser.reload();
    browser.wait_for(&screen());
    let foreign = format!(
        "return tools.requests.filter((url) => !url.includes('{}') && !url.startsWith('data:'))",
        backend.web_address()
    );
    assert_eq!(browser.run(&foreign), json!([]));
    browser.assert_no_errors();
}

/// nginx with the manual's `location`, and beside it two that people write by themselves.
fn start_nginx(backend: &Backend, port: u16) -> Process {
    let manual = fs::read_to_string(format!("{SOURCE}/docs/web.md")).unwrap();
    let location = manual.split("```nginx\n").nth(1).unwrap().split("```").next().unwrap();
    let (target, folder) = (backend.web_address(), backend.path("").display().to_string());
    let location = location.replace("127.0.0.1:8080", &target);
    let keeps_path =
        location.replace("/vm/", "/kept/path/").replace(&format!("{target}/"), &target);
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|name| format!("{name}_temp_path {folder};"));
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
         http {{ access_log off; {} server {{ listen 127.0.0.1:{port}; {location} {keeps_path}
           location /bare/ {{ proxy_pass http://{target}/; }} }} }}",
        folders.concat()
    );
    fs::write(backend.path("nginx.conf"), config).unwrap();
    let cache = env::var_os("XDG_CACHE_HOME")
        .map_or(env::home_dir().unwrap().join(".cache"), PathBuf::from);
    let mut nginx = Command::new(cache.join("virtgpud/tools/nginx/usr/sbin/nginx"));
    nginx.args(["-p", &folder, "-c", "nginx.conf", "-e", "stderr"]);
    let nginx = Process::start(nginx.stderr(File::create(backend.path("nginx.log")).unwrap()));
    wait_until("nginx listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    nginx
}

#[test]
fn it_works_behind_nginx_under_a_sub_path() {
    let reserved = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = reserved.local_addr().unwrap().port();
    let site = format!("http://vm.test:{port}");
    let (backend, _vm, [mut keyboard, ..]) = start(&format!("{AGENT} --web-origin {site}"));
    let mut agent = Agent::ignoring_sizes(&backend);
    drop(reserved);
    let _nginx = start_nginx(&backend, port);

    let mut browser = Browser::open(&url_at(&backend, &format!("{site}/vm")));
    assert_eq!(browser.evaluate("location.href"), format!("{site}/vm/"));
    browser.reload();
    browser.wait_for(&screen());
    browser.press("a");
    keyboard.expect_keys("+30 -30");
    browser.run("await page.setInputFiles('#chooser', { name: 'big', mimeType: '', buffer: Buffer.alloc(3e6, 7) })");
    let id = agent.answer_offer(0).0;
    assert!(agent.take_data(id, 3_000_000) == [7; 3_000_000]);
    agent.report_saved(id);
    browser.wait_for_text("Sent big");

    browser.go_to(&format!("{site}/kept/path/"));
    browser.wait_for_text("This console needs its token");
    browser = browser.visit(&url_at(&backend, &format!("{site}/kept/path/further")));
    assert_eq!(browser.evaluate("location.pathname"), "/kept/path/further/");
    browser.wait_for(&screen());
    browser.go_to(&url_at(&backend, &format!("{site}/bare/")));
    browser.wait_for_text("a proxy drops the header Upgrade");
    browser.go_to(&url_at(&backend, &format!("http://localhost:{port}/vm/")));
    browser.wait_for_text("allow that with --web-origin");
    browser.save_page("unknown-site");
    browser.assert_no_errors();
}
