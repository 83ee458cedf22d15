//! A stranger's requests into the gateway's web server, and a watcher's bytes into its filter.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use virtgpud_fuzzing::Choices;
use virtgpud_ipc::gateway::{Machine, Rule, Settings, Sources, VncServer};
use virtgpud_net::Peer;

use super::view_only::{GREETING, ViewOnlyFilter};
pub use super::vnc::fuzz::vnc_client;
use crate::gateway::{Gateway, LiveConfig};
use crate::records::Records;
use crate::web;

/// Nobody without a login may get any of these.
const PRIVATE: [&str; 9] = [
    "/api/machines",
    "/api/shares",
    "/api/shares/1",
    "/metrics",
    "/m/secret/about",
    "/m/secret/thumbnail",
    "/m/secret/session",
    "/s/token/about",
    "/s/token/websockify",
];
const PUBLIC: [&str; 7] = [
    "/",
    "/api/login",
    "/api.js",
    "/m/secret",
    "/m/secret/",
    "/openid/callback?state=",
    "/openid/start",
];
const HEADERS: [&str; 10] = [
    "Cookie: virtgpud-login=",
    "Authorization: Bearer ",
    "Origin: http://localhost",
    "Host: ",
    "X-Forwarded-User: ",
    "X-Forwarded-For: 10.0.0.",
    "Content-Type: application/json",
    "Sec-Fetch-Site: same-",
    "Transfer-Encoding: chunked",
    "Upgrade: websocket",
];

/// The fuzz target.
pub fn gateway(bytes: &[u8]) {
    let choose = &mut Choices::new(bytes);
    match choose.below(4) {
        0 => sift(choose),
        _ => virtgpud_base::sync::block_on(visit(choose)).unwrap(),
    }
}

/// Nothing that could move a key or a pointer gets through.
fn sift(choose: &mut Choices) {
    let mut filter = ViewOnlyFilter::default();
    let mut bytes = choose.spoil(GREETING.to_vec());
    while let (Ok(passed), true) = (filter.pass(&bytes), choose.has_more()) {
        for message in passed.messages {
            assert!(matches!(message.encode()[0], 0 | 2 | 3 | 150 | 248));
        }
        bytes =
            [&[choose.pick(&[0, 2, 3, 4, 5, 6, 150, 248, 251, 255])], choose.bytes(20)].concat();
    }
}

/// A gateway with one machine, at whose address nothing listens.
fn start(state: &std::path::Path) -> anyhow::Result<Arc<Gateway>> {
    let address = format!("unix:{}", state.join("nowhere").display());
    let all = || vec!["*".into()];
    let machine = VncServer {
        address,
        user: None,
        password: None,
        trust: None,
        has_thumbnail: false,
        allows_unencrypted: false,
    };
    let settings = Settings {
        identity: None,
        site: None,
        login_time: Duration::from_secs(60),
        metrics_token: Some("a token that no fuzzer will guess, é".into()),
        rules: vec![Rule { users: all(), watch: all(), control: all() }],
        sources: Sources {
            machines: [("secret".into(), Machine::Vnc(machine))].into(),
            kubernetes: None,
        },
        openid: None,
        proxy: None,
    };
    Ok(Gateway::new(LiveConfig::new(settings, &[])?, Records::open(state)?))
}

/// Sends one request without a login, and checks that it gets nothing private.
async fn visit(choose: &mut Choices<'_>) -> anyhow::Result<()> {
    let state = tempfile::tempdir()?;
    let is_private = choose.below(2) == 0;
    let path = if is_private { choose.pick(&PRIVATE) } else { choose.pick(&PUBLIC) };
    let method = choose.pick(&["GET", "POST", "DELETE", "PUT", "HEAD"]);
    let mut request =
        [format!("{method} {path}").as_bytes(), if is_private { b"" } else { choose.bytes(8) }]
            .concat();
    request.extend(b" HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n");
    for _ in 0..choose.below(5) {
        request.extend([choose.pick(&HEADERS).as_bytes(), choose.bytes(16), b"\r\n"].concat());
    }
    let body = choose.spoil(br#"{"name": "", "machine": "secret"}"#.to_vec());
    request.extend([format!("Content-Length: {}\r\n\r\n", body.len()).into_bytes(), body].concat());

    let (mut browser, stream) = tokio::io::duplex(1 << 20);
    let routes = web::router(&start(state.path())?);
    let permit = virtgpud_net::Limiter::new(1, 1).admit(Peer::default(), true).unwrap();
    let served = virtgpud_net::http::serve_untrusted(
        Box::new(stream),
        Peer::default(),
        permit,
        None,
        routes,
    );
    let server = tokio::spawn(served);
    browser.write_all(&request).await?;
    let mut status = Vec::new();
    (&mut browser).take(10).read_to_end(&mut status).await?;
    assert!(!is_private || !matches!(&status[..], b"HTTP/1.1 1" | b"HTTP/1.1 2"));
    drop(browser);
    Ok(server.await?)
}

#[cfg(test)]
mod tests {
    use virtgpud_fuzzing::try_random_inputs;

    #[test]
    fn gateway() {
        try_random_inputs(super::gateway);
    }

    #[test]
    fn vnc_client() {
        try_random_inputs(super::vnc_client);
    }
}
