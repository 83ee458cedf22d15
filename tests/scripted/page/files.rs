//! Files that are dropped on the page.

use std::fs::{self, File};
use std::path::PathBuf;

use serde_json::json;

use super::start;
use crate::agent::{AGENT, Agent};
use crate::support::Browser;

impl Browser {
    fn drag(&mut self, events: &[&str], files: &[PathBuf]) {
        self.run(&format!(
            "const data = {{ items: [], files: {}, dragOperationsMask: 1 }};
             for (const type of {}) await tools.command('Input.dispatchDragEvent', {{ type, x: 700, y: 400, data }})",
            json!(files),
            json!(events)
        ));
    }

    fn drop_files(&mut self, files: &[PathBuf]) {
        self.drag(&["dragEnter", "dragOver", "drop"], files);
    }
}

#[test]
fn dropped_files_go_to_the_guest_with_progress_and_can_be_cancelled() {
    let (backend, _vm, _devices) = start(AGENT);
    let [note, empty, folder, large] =
        ["<b>a&b=ü #1.txt", "empty", "folder", "disk.img"].map(|name| backend.path(name));
    fs::write(&note, "hello").unwrap();
    fs::write(&empty, "").unwrap();
    fs::create_dir(&folder).unwrap();
    File::create(&large).unwrap().set_len(200_000_000).unwrap();
    let mut browser = Browser::open(&backend.url());
    browser.drop_files(std::slice::from_ref(&note));
    browser.wait_for_text("Nothing was sent. Files need the guest's agent");

    let mut agent = Agent::ignoring_sizes(&backend);
    browser.wait_for_agent(true);
    let three = [note.clone(), folder, empty];
    browser.drag(&["dragEnter", "dragOver"], &three);
    browser.wait_for_text("Drop to send to the guest");
    browser.save_page("dragging");
    browser.drag(&["drop"], &three);
    for (name, data) in [("<b>a&b=ü #1.txt", "hello"), ("empty", "")] {
        let (id, description) = agent.answer_offer(0);
        assert!(
            description.contains(&format!("name={name}\nsize={}\n", data.len())),
            "{description}"
        );
        assert_eq!(agent.take_data(id, data.len()), data.as_bytes());
        agent.report_saved(id);
    }
    browser.wait_for_text("Sent 2 files");
    browser.wait_for_text("Not sent: folder. It is a folder");
    browser.save_page("sent");

    browser.drop_files(&[large, note.clone()]);
    let id = agent.answer_offer(0).0;
    agent.take_data(id, 60_000_000);
    browser.run(
        "await page.waitForFunction(() => document.querySelector('.notice progress').value > 0.25)",
    );
    browser.wait_for_text("MB of 200.0 MB; 1 more to come");
    browser.save_page("sending");
    browser.click(".notice>.action");
    agent.expect_cancel(id);
    browser.wait_for_text("Not sent: disk.img, <b>a&b=ü #1.txt. It was cancelled.");

    browser.drop_files(&[note]);
    agent.answer_offer(4);
    browser.wait_for_text("its disk is too full");
    browser.assert_no_errors();
}
