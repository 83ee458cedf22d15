//! What ends a share link for good, and what its holder can do to the gateway.

use std::fs;
use std::process::Command;

use serde_json::json;

use super::{IDLE_MACHINE, PLAIN};
use crate::support::{Gateway, stderr, stdout};

fn status(gateway: &Gateway, link: &str) -> u32 {
    gateway.get("", &format!("{link}about")).status
}

#[test]
fn one_that_has_ended_with_its_maker_s_right_does_not_come_back_with_it() {
    let rule = format!("{IDLE_MACHINE}[[rule]]\nusers = ['ruled', 'both']\ncontrol = ['*']");
    let gateway = Gateway::start(&rule);
    gateway.log_in("own", "--may-control vm");
    gateway.log_in("both", "--may-control vm");
    gateway.log_in("ruled", "");
    let links = ["own", "both", "ruled"].map(|user| gateway.link_by(user, "vm"));
    let statuses = || links.each_ref().map(|link| status(&gateway, link));

    for user in ["own", "both"] {
        stdout(gateway.admin(&format!("user allow {user} --may-control other")));
        stdout(gateway.admin(&format!("user allow {user} --may-control vm")));
    }
    assert_eq!(statuses(), [403, 200, 200]);
    gateway.reload(IDLE_MACHINE);
    gateway.reload(&rule);
    assert_eq!(statuses(), [403, 200, 403]);
    assert_eq!(gateway.audit().iter().filter(|it| it.starts_with("link-ended vm ")).count(), 2);
}

#[test]
fn one_does_not_open_the_next_vm_of_the_same_name() {
    let gateway = Gateway::start("");
    gateway.log_in("alice", "--may-control *");
    let first = gateway.backend("vm", "--renderer 2d");
    let links = [gateway.link("vm"), gateway.link_by("alice", "vm")];
    crate::support::signal(first.child("console"), rustix::process::Signal::KILL);
    crate::support::wait_until("a new console serves them", || {
        links.iter().all(|link| status(&gateway, link) == 200)
    });

    drop(first);
    let _second = gateway.backend("vm", "--renderer 2d");
    for link in &links {
        let answer = gateway.get("", &format!("{link}thumbnail"));
        assert!(answer.status == 403 && answer.text().contains("has stopped"), "{}", answer.text());
    }
    assert_eq!(gateway.get("alice", "api/shares").json()[0]["is_stopped"], true);
    assert_eq!(status(&gateway, &gateway.link("vm")), 200);
}

#[test]
fn those_of_a_proxy_s_people_are_short_and_can_all_be_ended() {
    let config = format!(
        "login-time = '2h'\n{IDLE_MACHINE}[[rule]]\nusers = ['*']\ncontrol = ['*']\n\
         [proxy]\nfrom = ['127.0.0.1']\nuser-header = 'X-User'\n"
    );
    let gateway = Gateway::start(&config);
    let share = |hours: u32| {
        let order = json!({ "machine": "vm", "right": "watch", "seconds": hours * 3600 });
        gateway.request("", "api/shares", &["-H", "X-User: Kim", "--json", &order.to_string()])
    };
    assert!(share(3).text().contains("lasts from 1s to 2h"));
    let link = share(2).json()["path"].as_str().unwrap().to_owned();
    gateway.reload(&format!("{config}link-time = '3h'"));
    assert_eq!([share(3).status, share(4).status], [201, 400]);

    assert_eq!(status(&gateway, &link), 200);
    stdout(gateway.admin("user remove proxy:kim"));
    assert_eq!(status(&gateway, &link), 403);
    assert!(stderr(gateway.admin("user remove proxy:kim"), 1).contains("no login and no link"));
}

#[test]
fn its_holder_cannot_fill_the_audit_log() {
    let gateway = Gateway::start(&format!("{PLAIN}{IDLE_MACHINE}"));
    gateway.log_in("alice", "--may-control *");
    let link = gateway.link("vm --control");
    let uploads = format!("{}{link}files?name=[1-10000]{}", gateway.url(), "%01".repeat(300));
    let answers = stdout(Command::new("curl").args(["-sS", "-XPOST", &uploads]).output().unwrap());
    assert!(answers.matches("too often").count() > 7900);
    assert!(fs::metadata(gateway.path("state/audit.log")).unwrap().len() < 1 << 20);
    assert_eq!(
        gateway.request("alice", "m/vm/files?name=a", &["-XPOST"]).refusal(),
        "501 not-implemented"
    );
}
