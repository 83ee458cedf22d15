//! Pulling from one repository of a registry.

use std::cell::{Cell, OnceCell, RefCell};
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use oci_spec::distribution::Reference;
use oci_spec::image::Digest;
use ureq::http::header::{ACCEPT, AUTHORIZATION};
use ureq::http::{Method, Request, Response, StatusCode};
use ureq::{Body, ResponseExt};
use virtgpud_base::files::read_all;

use super::http::{Http, Unreachable, is_loopback};
use super::login::{Login, LoginFiles};
use super::token::{Refused, authorization};
use crate::limits::{DOCUMENT_DEADLINE, LAYER_DEADLINE, MAX_DOCUMENT_BYTES, TAG_CHECK_DEADLINE};
use crate::manifest::{Location, Store};
use crate::quote::quote;

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";
const CONTENT_DIGEST: &str = "docker-content-digest";
const DOCKER_HUB: (&str, &str) = ("docker.io", "registry-1.docker.io");

pub struct Client<'a> {
    reference: &'a Reference,
    host: &'a str,
    http: Http,
    /// It is unknown until a registry on loopback has answered.
    scheme: Cell<Option<&'static str>>,
    login_files: &'a LoginFiles,
    /// It is looked up when the registry first asks for one.
    login: OnceCell<Login>,
    authorization: RefCell<Option<String>>,
}

impl<'a> Client<'a> {
    pub fn new(reference: &'a Reference, login_files: &'a LoginFiles) -> Self {
        let (hub_name, hub_host) = DOCKER_HUB;
        let host = if reference.registry() == hub_name { hub_host } else { reference.registry() };
        let is_local = host.parse().is_ok_and(|uri| is_loopback(&uri));
        Self {
            reference,
            host,
            http: Http::new(is_local),
            scheme: Cell::new((!is_local).then_some("https")),
            login_files,
            login: OnceCell::new(),
            authorization: RefCell::new(None),
        }
    }

    /// The digest of a tag's manifest, if the registry tells it. Docker Hub does not count this as a pull.
    pub fn digest_of_tag(&self, tag: &str) -> Result<Option<String>> {
        let response = self.send(Method::HEAD, &format!("manifests/{tag}"), TAG_CHECK_DEADLINE)?;
        let digest = response.headers().get(CONTENT_DIGEST).and_then(|it| it.to_str().ok());
        Ok(digest.filter(|_| response.status().is_success()).map(str::to_owned))
    }

    /// Reads the index or the manifest with a tag or a digest.
    pub fn manifest_named(&self, name: &str) -> Result<Vec<u8>> {
        let body = self.get(&format!("manifests/{name}"), DOCUMENT_DEADLINE)?;
        read_all(body, MAX_DOCUMENT_BYTES).context("cannot read its manifest")
    }

    fn get(&self, path: &str, time: Duration) -> Result<impl Read + use<>> {
        let response = self.send(Method::GET, path, time)?;
        let status = response.status();
        let body = response.into_body().into_reader();
        match status {
            StatusCode::OK => Ok(body),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(self.refusal()),
            StatusCode::NOT_FOUND if path.starts_with("manifests/") => {
                bail!("{} has no such image", self.reference.registry())
            }
            _ => bail!("{} answers {status}{}", self.reference.registry(), error_message(body)),
        }
    }

    /// Sends a request, and logs in if the registry asks for that. It does so again when a token expires.
    fn send(&self, method: Method, path: &str, time: Duration) -> Result<Response<Body>> {
        let response = self.send_with_any_scheme(&method, path, time)?;
        // A server that the registry has redirected to has no claim to the user's login.
        let is_from_registry = response.get_uri().authority().is_some_and(|it| it == self.host);
        if response.status() != StatusCode::UNAUTHORIZED || !is_from_registry {
            return Ok(response);
        }
        let login = self.login.get_or_init(|| self.login_files.find(self.reference));
        let granted = authorization(
            &self.http,
            response.headers(),
            self.reference.repository(),
            login.credential(),
            time.min(DOCUMENT_DEADLINE),
        );
        let granted = granted.map_err(|it| if it.is::<Refused>() { self.refusal() } else { it })?;
        self.authorization.replace(Some(granted));
        self.send_with_any_scheme(&method, path, time)
    }

    /// A registry on loopback mostly speaks plain HTTP. One with TLS answers that with 400, or hangs up.
    fn send_with_any_scheme(
        &self,
        method: &Method,
        path: &str,
        time: Duration,
    ) -> Result<Response<Body>> {
        let send = |scheme| {
            self.scheme.set(Some(scheme));
            self.http.send(self.request(scheme, method, path)?, time)
        };
        if let Some(scheme) = self.scheme.get() {
            return send(scheme);
        }
        match send("http") {
            Ok(response) if response.status() == StatusCode::BAD_REQUEST => send("https"),
            Err(failure) if failure.downcast_ref().is_some_and(Unreachable::may_want_tls) => {
                send("https")
            }
            outcome => outcome,
        }
    }

    fn request(&self, scheme: &str, method: &Method, path: &str) -> Result<Request<String>> {
        let uri = format!("{scheme}://{}/v2/{}/{path}", self.host, self.reference.repository());
        let accepted = if path.starts_with("manifests/") { MANIFEST_TYPES } else { "*/*" };
        let mut request = Request::builder().method(method).uri(uri).header(ACCEPT, accepted);
        if let Some(authorization) = &*self.authorization.borrow() {
            request = request.header(AUTHORIZATION, authorization);
        }
        Ok(request.body(String::new())?)
    }

    /// Registries refuse access to a repository that does not exist, too.
    fn refusal(&self) -> anyhow::Error {
        let registry = self.reference.registry();
        let hint = match self.login.get() {
            Some(Login::Found { file, .. }) => format!("and the login from {}", file.display()),
            Some(Login::Failed(why)) => format!("and your login, which cannot be read: {why}"),
            _ => format!("or log in with `docker login {registry}` or `podman login {registry}`"),
        };
        anyhow!("{registry} refuses access; check the image's name, {hint}")
    }
}

impl Store for Client<'_> {
    fn manifest(&self, digest: &Digest) -> Result<Vec<u8>> {
        self.manifest_named(digest.as_ref())
    }

    fn configuration(&self, digest: &Digest) -> Result<Vec<u8>> {
        let body = self.get(&format!("blobs/{digest}"), DOCUMENT_DEADLINE)?;
        read_all(body, MAX_DOCUMENT_BYTES).context("cannot read its configuration")
    }

    fn layer(&self, location: &Location) -> Result<Box<dyn Read + '_>> {
        let Location::Digest(digest) = location else { bail!("the layer has no digest") };
        Ok(Box::new(self.get(&format!("blobs/{digest}"), LAYER_DEADLINE)?))
    }
}

/// The registry's own words about a failure, after a colon. The result is empty if it has none.
fn error_message(body: impl Read) -> String {
    let body = read_all(body, MAX_DOCUMENT_BYTES).unwrap_or_default();
    let answer: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    let message = answer["errors"][0]["message"].as_str();
    message.map(|message| format!(": {}", quote(message))).unwrap_or_default()
}
