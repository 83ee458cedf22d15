//! OpenID Connect: a real provider, and a scripted one with the habits of others.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use super::{IDLE_MACHINE, make_certificate, mock_api, start_vm};
use crate::support::{Browser, Gateway, Picture, Process, SOURCE, artifact};

#[test]
fn a_real_openid_provider_logs_people_in() {
    let folder = tempfile::tempdir().unwrap();
    make_certificate(folder.path(), "provider");
    fs::write(folder.path().join("secret"), "the secret\n").unwrap();
    let mut node = Command::new("node");
    node.arg(format!("{SOURCE}/tests/browser/provider.js"))
        .current_dir(&folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut provider =
        Process::start(node.stderr(File::create(artifact("-provider.log")).unwrap()));
    let mut lines = BufReader::new(provider.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let issuer = lines.find(|line| line.starts_with("https:")).unwrap();
    let config = format!(
        "[[rule]]\nusers = ['group:ops']\ncontrol = ['*']\n[openid]\nlabel = '<b>Example</b>'\nissuer = '{issuer}'\n\
         client-id = 'vms'\nclient-secret-file = 'secret'\nca-file = 'provider.pem'"
    );
    let (gateway, card) = (Gateway::start_in(folder, &config), Picture::test_card(300, 200));
    writeln!(provider.0.stdin.as_ref().unwrap(), "{}", gateway.url()).unwrap();
    lines.find(|line| line == "ready").unwrap();
    let _vm = start_vm(&gateway, "vm", &card, "");

    let mut browser = Browser::start();
    let log_in = |browser: &mut Browser, name: &str| {
        browser.run("await page.context().clearCookies()");
        browser.go_to(&format!("{}m/vm/", gateway.url()));
        browser.wait_for_text("Log in with <b>Example</b>");
        browser.click("#openid");
        browser.run(&format!(
            "await page.fill('[name=login]', '{name}'); await page.fill('[name=password]', 'any');
             await page.click('button'); await page.click('button:text(\"Continue\")')"
        ));
    };
    log_in(&mut browser, "impostor");
    browser.wait_for_text("has not verified the address kim@example.org");
    browser.save_page("unverified");
    log_in(&mut browser, "kim");
    browser.wait_for_element("body.connected");
    browser.wait_for(&card);
    gateway.wait_for_audit("open openid:kim@example.org vm pictures");

    // Another browser's answer from the provider logs this one in neither with nor without an attempt of its own.
    let answer =
        browser.run("return tools.requests.findLast((url) => url.includes('/openid/callback?'))");
    let answer = answer.as_str().unwrap().strip_prefix(&gateway.url()).unwrap();
    for problem in ["taken too long", "begun another login"] {
        gateway.get("thief", answer);
        assert!(gateway.get("thief", "api/login").text().contains(problem));
        assert_eq!(gateway.get("thief", "api/machines").status, 401);
        gateway.get("thief", "openid/start");
    }

    // The provider still has her session, and must ask all the same.
    browser.click("#home #log-out #openid");
    browser.wait_for_element("[name=login]");
}

const SECRET: &str = "a secret of thirty-two characters";

/// What the scripted provider answers, by the last part of the path.
type Answers = Arc<Mutex<BTreeMap<&'static str, Value>>>;

struct Scripted {
    gateway: Gateway,
    issuer: String,
    answers: Answers,
    /// The header and the key of the next token.
    signer: (Header, EncodingKey),
}

fn new_key(id: &str) -> (Header, EncodingKey) {
    let key = EncodingKey::from_ec_der(
        &rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap().serialize_der(),
    );
    (Header { kid: Some(id.into()), ..Header::new(Algorithm::ES384) }, key)
}

impl Scripted {
    fn start() -> Self {
        let answers = Answers::default();
        let served = answers.clone();
        let address = mock_api(move |request, _| {
            let path = request.split(' ').nth(1).unwrap();
            served.lock().unwrap()[path.rsplit('/').next().unwrap()].clone()
        });
        let issuer = format!("http://{address}/realm");
        let metadata = json!({
            "issuer": issuer,
            "authorization_endpoint": format!("{issuer}/authorize?tenant=1"),
            "token_endpoint": format!("{issuer}/token"),
            "userinfo_endpoint": format!("{issuer}/userinfo"),
            "jwks_uri": format!("{issuer}/keys"),
            "response_types_supported": ["code"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["ES384", "HS256"],
        });
        answers.lock().unwrap().insert("openid-configuration", metadata);
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("secret"), SECRET).unwrap();
        let config = format!(
            "{IDLE_MACHINE}[[rule]]\nusers = ['group:ops']\ncontrol = ['*']\n\
             [openid]\nissuer = '{issuer}'\nclient-id = 'vms'\nclient-secret-file = 'secret'"
        );
        let provider = Self {
            gateway: Gateway::start_in(folder, &config),
            issuer,
            answers,
            signer: new_key("1"),
        };
        provider.publish_key();
        provider
    }

    fn publish_key(&self) {
        let mut key = Jwk::from_encoding_key(&self.signer.1, Algorithm::ES384).unwrap();
        key.common.key_id = self.signer.0.kid.clone();
        self.answers.lock().unwrap().insert("keys", json!({ "keys": [{ "kty": "odd" }, key] }));
    }

    /// Logs in with a usual token but for `changes`, in which null removes a claim. Returns the problem.
    fn log_in(&self, changes: Value, user_info: Value) -> Option<String> {
        let headers = self.gateway.get("kim", "openid/start").headers;
        let location = headers.lines().find(|line| line.starts_with("location")).unwrap();
        let query: BTreeMap<String, String> = serde_urlencoded::from_str(location).unwrap();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let mut claims = json!({
            "iss": self.issuer, "sub": "7", "aud": "vms", "iat": now, "exp": now + 600, "nonce": query["nonce"],
            "email": "kim@example.org", "email_verified": true, "groups": ["ops"],
        });
        let fields = claims.as_object_mut().unwrap();
        fields.extend(changes.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());
        let token = jsonwebtoken::encode(&self.signer.0, &claims, &self.signer.1).unwrap();
        let tokens = json!({ "id_token": token, "access_token": "a", "token_type": "Bearer" });
        self.answers.lock().unwrap().extend([("token", tokens), ("userinfo", user_info)]);

        let answer =
            self.gateway.get("kim", &format!("openid/callback?code=c&state={}", query["state"]));
        let problem =
            self.gateway.get("kim", "api/login").json()["problem"].as_str().map(String::from);
        assert_eq!(answer.headers.contains("virtgpud-login="), problem.is_none());
        problem
    }
}

#[test]
fn the_tokens_of_other_providers_are_taken() {
    let mut provider = Scripted::start();
    let verified =
        json!({ "sub": "7", "email": "kim@example.org", "email_verified": true, "address": "odd" });
    let problems = [
        ("Zitadel", json!({ "aud": ["project", "vms"], "azp": "vms" }), json!({ "sub": "7" })),
        (
            "odd types",
            json!({ "updated_at": "1700000000", "locale": 5, "email_verified": "true" }),
            json!({ "sub": "7" }),
        ),
        ("Entra", json!({ "email_verified": null, "xms_edov": true }), json!({ "sub": "7" })),
        ("Okta", json!({ "email_verified": null }), verified),
    ]
    .map(|(name, changes, user_info)| Some((name, provider.log_in(changes, user_info)?)));
    assert_eq!(problems, [None, None, None, None]);

    provider.signer = new_key("2");
    provider.publish_key();
    assert_eq!(provider.log_in(json!({}), Value::Null), None);
    provider.signer =
        (Header::new(Algorithm::HS256), EncodingKey::from_secret(SECRET.as_bytes()).unwrap());
    assert_eq!(provider.log_in(json!({}), Value::Null), None);
}

#[test]
fn a_token_that_proves_nothing_is_refused_with_its_fault() {
    let mut provider = Scripted::start();
    let unsaid = json!({ "email_verified": null });
    for (changes, user_info, words) in [
        (json!({ "aud": "other" }), Value::Null, "for another client"),
        (json!({ "aud": ["other", "vms"] }), Value::Null, "for another client"),
        (json!({ "aud": ["other", "vms"], "azp": "other" }), Value::Null, "for another client"),
        (json!({ "aud": null }), Value::Null, "no claim aud"),
        (json!({ "iss": "https://other.test" }), Value::Null, "another issuer"),
        (json!({ "exp": 1000 }), Value::Null, "has expired"),
        (json!({ "nonce": "old" }), Value::Null, "another login"),
        (json!({ "nonce": null }), Value::Null, "another login"),
        (json!({ "email_verified": "false" }), json!({ "sub": "7" }), "has not verified"),
        (unsaid.clone(), json!({ "sub": "7" }), "xms_edov"),
        (
            unsaid.clone(),
            json!({ "sub": "7", "email": "own@example.org", "email_verified": true }),
            "does not say",
        ),
        (
            unsaid,
            json!({ "sub": "8", "email": "kim@example.org", "email_verified": true }),
            "someone else's",
        ),
    ] {
        let problem = provider.log_in(changes.clone(), user_info).unwrap_or_default();
        assert!(problem.contains(words), "{changes}: {problem}");
    }
    for signer in [
        new_key("1"),
        new_key("2"),
        (Header::new(Algorithm::HS256), EncodingKey::from_secret(b"guess").unwrap()),
    ] {
        provider.signer = signer;
        assert!(provider.log_in(json!({}), Value::Null).unwrap().contains("not signed with a key"));
    }
}

#[test]
fn a_link_ends_when_its_maker_comes_back_without_their_group() {
    let provider = Scripted::start();
    assert_eq!(provider.log_in(json!({}), Value::Null), None);
    let week = json!({ "machine": "vm", "right": "watch", "seconds": 7 * 24 * 3600 });
    assert_eq!(provider.gateway.post("kim", "api/shares", week).status, 400);
    let link = provider.gateway.link_by("kim", "vm");
    for groups in [json!([]), json!("ops")] {
        assert_eq!(provider.log_in(json!({ "groups": groups }), Value::Null), None);
        assert_eq!(provider.gateway.get("", &format!("{link}about")).status, 403);
    }
}
