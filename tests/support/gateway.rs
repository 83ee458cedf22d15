//! A gateway in a folder of its own, with its own list of VMs, and curl as its client.

use std::fs;
use std::ops::Deref;
use std::process::{Command, Output};

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Backend, Browser, ensure, eventually, stdout, virtgpud, wait_until};

/// Every user's.
pub const PASSWORD: &str = "correct horse";

/// It has a backend's folder, log and children.
pub struct Gateway(Backend);

pub struct Answer {
    pub status: u32,
    pub headers: String,
    pub body: Vec<u8>,
}

impl Answer {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("{}", self.text()))
    }

    /// The HTTP status and the error code of a request that has failed, such as `403 forbidden`.
    #[track_caller]
    pub fn refusal(&self) -> String {
        format!("{} {}", self.status, self.json()["code"].as_str().unwrap())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }
}

impl Deref for Gateway {
    type Target = Backend;

    fn deref(&self) -> &Backend {
        &self.0
    }
}

impl Gateway {
    pub fn start(config: &str) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), config)
    }

    pub fn start_in(folder: TempDir, config: &str) -> Self {
        Self::start_with(virtgpud(), folder, config)
    }

    /// `command` is the program, perhaps behind a wrapper.
    pub fn start_with(mut command: Command, folder: TempDir, config: &str) -> Self {
        fs::write(folder.path().join("gateway.toml"), config).unwrap();
        command.args(Self::arguments("--listen 127.0.0.1:0"));
        Self(Backend::spawn(&mut command, folder).ready("the gateway listens"))
    }

    /// `words` are separated by spaces.
    pub fn arguments(words: &str) -> Vec<&str> {
        "gateway --config gateway.toml --state state".split(' ').chain(words.split(' ')).collect()
    }

    pub fn admin(&self, words: &str) -> Output {
        self.run_with_input(&Self::arguments(words), PASSWORD.as_bytes())
    }

    /// Adds a user, whose name then also names their cookies. `rights` are options of `user add`.
    pub fn log_in(&self, name: &str, rights: &str) {
        stdout(self.admin(format!("user add {name} {rights}").trim()));
        assert_eq!(self.try_password(name, name, PASSWORD).status, 204);
    }

    pub fn try_password(&self, cookies: &str, user: &str, password: &str) -> Answer {
        self.post(cookies, "api/login", json!({ "user": user, "password": password }))
    }

    pub fn reload(&self, config: &str) {
        let count = || self.log().matches(" settings ").count();
        let before = count();
        fs::write(self.path("gateway.toml"), config).unwrap();
        self.process.signal(Signal::HUP);
        wait_until("the settings are read", || count() > before);
    }

    /// A backend in its list. `options` are separated by spaces.
    pub fn backend(&self, name: &str, options: &str) -> Backend {
        let mut command = virtgpud();
        command.args(["--socket-path=gpu.sock", "--control=control.sock", "--name", name]);
        command.args(options.split_whitespace()).env("VIRTGPUD_LIST_DIR", self.path("vms"));
        Backend::spawn(&mut command, tempfile::tempdir().unwrap()).ready("waiting for a VMM")
    }

    pub fn get(&self, cookies: &str, path: &str) -> Answer {
        self.request(cookies, path, &[])
    }

    pub fn post(&self, cookies: &str, path: &str, body: Value) -> Answer {
        self.request(cookies, path, &["--json", &body.to_string()])
    }

    pub fn request(&self, cookies: &str, path: &str, options: &[&str]) -> Answer {
        let (mut curl, jar) = (Command::new("curl"), self.path(format!("{cookies}.cookies")));
        curl.args(["-sSi", "--cacert"]).arg(self.path("state/certificate.pem"));
        curl.arg("-b").arg(&jar).arg("-c").arg(&jar).args(options).arg(self.url() + path);
        let output = curl.output().unwrap();
        let end = output.stdout.windows(4).position(|it| it == b"\r\n\r\n");
        let (head, body) = output.stdout.split_at(end.unwrap_or_else(|| panic!("{output:?}")));
        let headers = String::from_utf8_lossy(head).into_owned();
        Answer { status: headers[9..12].parse().unwrap(), headers, body: body[4..].into() }
    }

    /// What a user's list says of a machine, or null.
    pub fn card(&self, cookies: &str, name: &str) -> Value {
        let list = self.get(cookies, "api/machines").json();
        let cards = list["machines"].as_array().unwrap_or_else(|| panic!("{list}"));
        cards.iter().find(|card| card["name"] == name).cloned().unwrap_or_default()
    }

    /// Waits until a machine's card names a problem with these words.
    #[track_caller]
    pub fn wait_for_problem(&self, cookies: &str, name: &str, words: &str) {
        eventually(|| {
            let card = self.card(cookies, name);
            ensure(card["problem"].as_str().is_some_and(|it| it.contains(words)), || {
                card.to_string()
            })
        });
    }

    /// Makes a link on the command line, and returns its path. `words` follow `share add`.
    #[track_caller]
    pub fn link(&self, words: &str) -> String {
        let link = stdout(self.admin(&format!("share add {words}")));
        link[link.find("/s/").unwrap() + 1..].trim().into()
    }

    /// Makes a link as a user's page does, and returns its path.
    #[track_caller]
    pub fn link_by(&self, cookies: &str, machine: &str) -> String {
        let order = json!({ "machine": machine, "right": "control", "seconds": 900 });
        let answer = self.post(cookies, "api/shares", order).json();
        answer["path"].as_str().unwrap_or_else(|| panic!("{answer}")).into()
    }

    /// Each line's event, who, machine and detail, as far as it has them.
    pub fn audit(&self) -> Vec<String> {
        let brief = |line: &str| {
            let entry: Value = serde_json::from_str(line).unwrap();
            assert!(
                entry["version"] == 1
                    && humantime::parse_rfc3339(entry["time"].as_str().unwrap()).is_ok()
            );
            let fields = ["event", "who", "machine", "detail"].map(|name| entry[name].as_str());
            fields.into_iter().flatten().collect::<Vec<_>>().join(" ")
        };
        fs::read_to_string(self.path("state/audit.log")).unwrap().lines().map(brief).collect()
    }

    #[track_caller]
    pub fn wait_for_audit(&self, line: &str) {
        wait_until(line, || self.audit().iter().any(|it| it == line));
    }
}

impl Browser {
    /// Goes to a page of a gateway, and fills in its form.
    #[track_caller]
    pub fn log_in(&mut self, url: &str, user: &str) {
        self.go_to(url);
        self.run(&format!(
            "await page.fill('#user', '{user}'); await page.fill('#password', '{PASSWORD}'); await page.click('#submit')"
        ));
    }
}

/// Makes `NAME.pem` and `NAME.key`, as the manual does.
pub fn make_certificate(folder: &std::path::Path, name: &str) {
    let request = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key -out {name}.pem -subj /CN={name} \
         -addext subjectAltName=IP:127.0.0.1"
    );
    let mut openssl = Command::new("openssl");
    stdout(openssl.current_dir(folder).args(request.split_whitespace()).output().unwrap());
}
