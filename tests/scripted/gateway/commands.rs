//! `gateway user` and `gateway share`.

use std::fs;

use serde_json::{Value, json};

use super::IDLE_MACHINE;
use crate::support::{Gateway, stderr, stdout};

#[test]
fn a_change_of_rights_drops_nothing_unasked_and_is_on_record() {
    let gateway = Gateway::start("");
    stdout(gateway.admin("user add carol --may-control one"));
    let complaint = stderr(gateway.admin("user allow carol --may-watch two"), 2);
    assert!(
        complaint.contains("--may-control 'one' to keep that, or --no-may-control"),
        "{complaint}"
    );
    stdout(gateway.admin("user allow carol --may-watch two,three, --may-control one"));
    assert_eq!(
        stdout(gateway.admin("user list")),
        "NAME   WATCHES    CONTROLS\ncarol  two three  one\n"
    );

    stdout(gateway.admin("user allow carol --may-watch two --no-may-control"));
    let log = fs::read_to_string(gateway.path("state/audit.log")).unwrap();
    let line: Value = serde_json::from_str(log.lines().last().unwrap()).unwrap();
    assert_eq!(line["before"], json!({ "watch": ["two", "three"], "control": ["one"] }));
    assert_eq!(line["after"], json!({ "watch": ["two"], "control": [] }));
}

#[test]
fn the_flags_for_rights_work_without_may_too() {
    let gateway = Gateway::start("");
    let rights = || stdout(gateway.admin("user list")).lines().last().unwrap().replace(' ', "");
    stdout(gateway.admin("user add carol --watch one --control two"));
    assert_eq!(rights(), "carolonetwo");
    stdout(gateway.admin("user allow carol --no-watch --no-control"));
    assert_eq!(rights(), "carol");
}

#[test]
fn a_link_is_to_a_machine_that_exists_and_starts_with_the_gateway_s_address() {
    let gateway = Gateway::start(IDLE_MACHINE);
    let link = stdout(gateway.admin("share add vm"));
    assert!(link.starts_with(&format!("{}s/", gateway.url())), "{link}");
    assert!(stderr(gateway.admin("share add typo"), 1).contains("no machine named typo"));
    gateway.reload(&format!("site = 'https://VMs.test/Our/vms/'\n{IDLE_MACHINE}"));
    assert!(stdout(gateway.admin("share add vm")).starts_with("https://vms.test/Our/vms/s/"));
}

#[test]
fn access_can_be_taken_away_while_the_config_file_is_broken() {
    let gateway = Gateway::start(IDLE_MACHINE);
    for config in ["state = 'state'\nlisen = 1", "state = 'state'\n[machine.vm\nvnc = “a”"] {
        fs::write(gateway.path("gateway.toml"), IDLE_MACHINE).unwrap();
        gateway.log_in("alice", "--may-control *");
        let link = gateway.link("vm");
        fs::write(gateway.path("gateway.toml"), config).unwrap();
        let run = |words: &str| gateway.run(&Vec::from_iter(words.split(' ')));
        stdout(run(&format!("gateway --config gateway.toml share revoke https://host/{link}")));
        stdout(run("gateway --config gateway.toml user remove alice"));
        assert_eq!(gateway.get("", &format!("{link}about")).status, 403);
        assert_eq!(gateway.get("alice", "api/machines").status, 401);
        assert!(stderr(gateway.admin("share add vm"), 2).contains("line "));
    }
}
