//! A registry on loopback that can only be pulled from. It runs in a thread of its own.

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use axum::Router;
use axum::http::header::{AUTHORIZATION, LOCATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{Blobs, TestImage};

pub const USER: &str = "user";
pub const PASSWORD: &str = "pass:word";
pub const IDENTITY_TOKEN: &str = "identity";

/// What a client must show.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Open,
    /// [`USER`] and [`PASSWORD`], with each request.
    Basic,
    /// A token, which takes the login or [`IDENTITY_TOKEN`]. Each token is good for two requests.
    Bearer,
    /// Such a token, which anybody gets.
    AnonymousBearer,
}

/// A departure from plain, good service.
#[derive(Clone, Debug)]
pub enum Fault {
    /// Every request gets this status.
    Status(u16),
    /// No request is answered.
    Silence,
    /// Requests for blobs are redirected to this server, on loopback.
    BlobsAt(SocketAddr),
}

struct State {
    access: Access,
    address: SocketAddr,
    blobs: Blobs,
    /// The digest for each `repository:tag`.
    tags: HashMap<String, String>,
    fault: Option<Fault>,
    token_uses_left: u32,
    requests: Vec<String>,
}

/// Dropping it closes the port.
pub struct TestRegistry {
    state: Arc<Mutex<State>>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl TestRegistry {
    pub fn start(access: Access) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let state = Arc::new(Mutex::new(State {
            access,
            address: listener.local_addr().unwrap(),
            blobs: Blobs::default(),
            tags: HashMap::new(),
            fault: None,
            token_uses_left: 0,
            requests: Vec::new(),
        }));
        let (stop, stopped) = oneshot::channel();
        let shared = state.clone();
        let thread = thread::spawn(move || serve(listener, shared, stopped));
        Self { state, running: Some((stop, thread)) }
    }

    pub fn address(&self) -> SocketAddr {
        self.state().address
    }

    /// Offers `image` as `name`, such as `app:1`. The result is its whole reference.
    pub fn push(&self, name: &str, image: &TestImage) -> String {
        self.push_with(name, |blobs| blobs.add_image(image))
    }

    /// Offers as `name` what `add` gives the descriptor of.
    pub fn push_with(&self, name: &str, add: impl FnOnce(&mut Blobs) -> Value) -> String {
        let mut state = self.state();
        let digest = add(&mut state.blobs)["digest"].as_str().unwrap().to_owned();
        state.tags.insert(name.to_owned(), digest);
        format!("{}/{name}", state.address)
    }

    pub fn digest_of(&self, name: &str) -> String {
        self.state().tags[name].clone()
    }

    pub fn set_fault(&self, fault: Option<Fault>) {
        self.state().fault = fault;
    }

    /// The requests since the last call, each as `METHOD PATH`, with ` authorized` if it had that header.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state().requests)
    }

    /// The text of a `config.json` or an `auth.json` with a login to this registry.
    pub fn login_file(&self, password: &str) -> String {
        let auth = BASE64_STANDARD.encode(format!("{USER}:{password}"));
        json!({ "auths": { self.address().to_string(): { "auth": auth } } }).to_string()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Drop for TestRegistry {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn serve(listener: TcpListener, state: Arc<Mutex<State>>, stopped: oneshot::Receiver<()>) {
    let handler = move |method: Method, uri: Uri, headers: HeaderMap, body: String| async move {
        let authorization = headers.get(AUTHORIZATION).map(|it| it.to_str().unwrap());
        let answer = state.lock().unwrap().answer(&method, &uri, authorization, &body);
        match answer {
            Some(response) => response,
            None => std::future::pending().await,
        }
    };
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    tokio::select! {
        served = axum::serve(listener, Router::new().fallback(handler)) => served.unwrap(),
        _ = stopped => {}
    }
}

impl State {
    fn answer(
        &mut self,
        method: &Method,
        uri: &Uri,
        authorization: Option<&str>,
        body: &str,
    ) -> Option<Response> {
        let path = uri.path();
        let note = if authorization.is_some() { " authorized" } else { "" };
        self.requests.push(format!("{method} {path}{note}"));
        let login = format!("Basic {}", BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}")));
        let has_login = authorization == Some(&login);
        if path == "/token" {
            return Some(self.grant_token(uri.query().unwrap_or(body), has_login));
        }
        let challenge = self.challenge(authorization, has_login);
        Some(match (&self.fault, challenge) {
            (Some(Fault::Silence), _) => return None,
            (Some(Fault::Status(code)), _) => StatusCode::from_u16(*code).unwrap().into_response(),
            (_, Some(challenge)) => {
                (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, challenge)]).into_response()
            }
            (Some(Fault::BlobsAt(storage)), _) if path.contains("/blobs/") => {
                let location = [(LOCATION, format!("http://{storage}{path}"))];
                (StatusCode::TEMPORARY_REDIRECT, location).into_response()
            }
            _ => self.content(path).unwrap_or(StatusCode::NOT_FOUND.into_response()),
        })
    }

    /// The challenge for a request that may not pass.
    fn challenge(&mut self, authorization: Option<&str>, has_login: bool) -> Option<String> {
        match self.access {
            Access::Open => None,
            Access::Basic => (!has_login).then(|| r#"Basic realm="test""#.into()),
            _ if authorization == Some("Bearer granted") && self.token_uses_left > 0 => {
                self.token_uses_left -= 1;
                None
            }
            _ => Some(format!(r#"Bearer realm="http://{}/token",service="a,b""#, self.address)),
        }
    }

    fn grant_token(&mut self, form: &str, has_login: bool) -> Response {
        let fields: HashMap<String, String> = serde_urlencoded::from_str(form).unwrap();
        let has_identity = fields.get("refresh_token").is_some_and(|it| it == IDENTITY_TOKEN);
        let is_well_formed = fields["service"] == "a,b" && fields["scope"].ends_with(":pull");
        if !is_well_formed || !(has_login || has_identity || self.access == Access::AnonymousBearer)
        {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        self.token_uses_left = 2;
        let field = if has_identity { "access_token" } else { "token" };
        json!({ field: "granted" }).to_string().into_response()
    }

    fn content(&self, path: &str) -> Option<Response> {
        let (rest, name) = path.strip_prefix("/v2/")?.rsplit_once('/')?;
        let (repository, _) = rest.rsplit_once('/')?;
        let digest = self.tags.get(&format!("{repository}:{name}")).map_or(name, String::as_str);
        let bytes = self.blobs.0.get(digest)?.clone();
        Some(([("docker-content-digest", digest)], bytes).into_response())
    }
}
