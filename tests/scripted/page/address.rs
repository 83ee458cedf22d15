//! The token in the address, and proxies in front of the page.

use std::net::TcpListener;

use serde_json::json;

use super::{screen, start, url_at};
use crate::agent::{AGENT, Agent};
use crate::support::{Backend, Browser, Engine, Process, nginx};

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
    let target = backend.web_address();
    let location = nginx::from_manual("web.md").replace("127.0.0.1:8080", &target);
    let keeps_path =
        location.replace("/vm/", "/kept/path/").replace(&format!("{target}/"), &target);
    let bare = format!("location /bare/ {{ proxy_pass http://{target}/; }}");
    let server = format!("listen 127.0.0.1:{port}; {location} {keeps_path} {bare}");
    nginx::start(&backend.path(""), port, &server)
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
