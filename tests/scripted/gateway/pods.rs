//! Finding Pods, and giving each its own token, with a scripted Kubernetes.

use std::collections::BTreeMap;
use std::fs;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{make_certificate, mock, mock_api};
use crate::support::{Backend, Gateway, eventually, virtgpud, wait_until};

#[derive(Default)]
struct Cluster {
    pods: Vec<Value>,
    /// Each one's files, by its path at the API.
    secrets: BTreeMap<String, BTreeMap<String, String>>,
}

impl Cluster {
    fn answer(&mut self, request: &str, body: &str) -> Value {
        let path = request.split(' ').nth(1).unwrap();
        if path.contains("/pods?") {
            return json!({ "metadata": {}, "items": self.pods });
        }
        let files = self.secrets.entry(path.rsplit('/').next().unwrap().into()).or_default();
        if request.starts_with("PATCH") {
            let patch: Value = serde_json::from_str(body).unwrap();
            *files = serde_json::from_value(patch["stringData"].clone()).unwrap();
        }
        let data: BTreeMap<_, _> =
            files.iter().map(|(key, text)| (key, BASE64_STANDARD.encode(text))).collect();
        json!({ "metadata": { "resourceVersion": "1" }, "data": data })
    }
}

/// One that runs if it has a backend.
fn pod(name: &str, secret: Option<&str>, backend: Option<&Backend>) -> Value {
    let port =
        backend.map_or(1, |it| it.web_address().rsplit(':').next().unwrap().parse().unwrap());
    let annotations: BTreeMap<_, _> =
        secret.map(|it| ("virtgpud/secret", it)).into_iter().collect();
    json!({
        "metadata": { "name": name, "uid": name, "annotations": annotations },
        "spec": { "containers": [{ "ports": [{ "name": "viewer", "containerPort": port }] }] },
        "status": { "phase": if backend.is_some() { "Running" } else { "Pending" }, "podIP": "127.0.0.1" },
    })
}

/// A folder with a service account's files.
fn account() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    make_certificate(folder.path(), "ca");
    fs::rename(folder.path().join("ca.pem"), folder.path().join("ca.crt")).unwrap();
    fs::write(folder.path().join("token"), "the-account-s-token").unwrap();
    fs::write(folder.path().join("namespace"), "vms").unwrap();
    folder
}

#[test]
fn each_gets_a_token_and_a_certificate_that_open_no_other() {
    let pods = ["one", "two"].map(|name| pod(name, Some(name), None)).into();
    let cluster = Arc::new(Mutex::new(Cluster { pods, ..Cluster::default() }));
    let served = cluster.clone();
    let api = mock_api(move |request, body| served.lock().unwrap().answer(request, body));
    let config = format!("[kubernetes]\napi = 'http://{api}'\naccount = '.'\n");
    let gateway = Gateway::start_in(account(), &config);
    let secrets = eventually(|| {
        let secrets = cluster.lock().unwrap().secrets.clone();
        let count = secrets.values().filter(|files| files.len() == 3).count();
        if count == 2 { Ok(secrets) } else { Err("the Secrets are empty".into()) }
    });
    assert!(secrets["one"].iter().all(|(key, text)| secrets["two"][key] != *text));

    let folder = tempfile::tempdir().unwrap();
    secrets["one"].iter().for_each(|(key, text)| fs::write(folder.path().join(key), text).unwrap());
    let options = "--renderer 2d --web 127.0.0.1:0 --tls-cert tls.crt --tls-key tls.key --web-token-file token";
    let one = Backend::start_in(folder, options);
    cluster.lock().unwrap().pods = [("one", Some("one")), ("two", Some("two")), ("own", None)]
        .map(|(name, secret)| pod(name, secret, Some(&one)))
        .into();
    gateway.log_in("alice", "--may-control *");
    gateway.wait_for_problem("alice", "two", "its certificate is not trusted");
    gateway.wait_for_problem("alice", "own", "names no Secret");
    assert_eq!(gateway.get("", &format!("{}about", gateway.link("one"))).status, 200);

    // Pods of the user's own making may share the files of the config, and no Secret is filled twice.
    let [token, certificate] = ["token", "tls.crt"].map(|name| one.path(name));
    gateway.reload(&format!("{config}token-file = {token:?}\nca-file = {certificate:?}"));
    wait_until("both answer", || {
        ["one", "own"]
            .iter()
            .all(|name| gateway.get("alice", &format!("m/{name}/about")).status == 200)
    });
    assert!(cluster.lock().unwrap().secrets == secrets);
}

#[test]
fn the_api_server_may_be_named_by_a_host_name() {
    let api = mock(|mut stream| {
        std::io::Write::write_all(&mut stream, b"HTTP/1.1 400 Bad Request\r\n\r\n")?;
        std::io::copy(&mut stream, &mut std::io::sink()).map(drop)
    });
    let mut command = virtgpud();
    command.env("KUBERNETES_SERVICE_HOST", "localhost");
    command.env("KUBERNETES_SERVICE_PORT", api.rsplit(':').next().unwrap());
    let config = "[kubernetes]\naccount = '.'\ntoken-file = 'token'\nca-file = 'ca.crt'";
    let gateway = Gateway::start_with(command, account(), config);
    gateway.log_in("alice", "");
    wait_until("the server is reached", || {
        gateway.get("alice", "api/machines").text().contains("it does not speak TLS")
    });
}
