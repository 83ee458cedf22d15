//! A client of Kubernetes's API, for the objects of one namespace.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use axum::http::{Method, Request, header};
use serde::de::DeserializeOwned;
use serde_json::Value;
use virtgpud_base::files::read_line;
use virtgpud_ipc::gateway::Kubernetes;

use crate::dial::Server;
use crate::limits::MAX_KUBERNETES_ANSWER_BYTES;

/// The API server, and the service account with which we ask it.
pub struct Api {
    server: Server,
    /// The URL under which the namespace's objects lie.
    namespace_url: String,
    /// It is read for each request, since Kubernetes replaces the token from time to time.
    token_file: PathBuf,
}

impl Api {
    pub fn new(settings: &Kubernetes) -> Result<Self> {
        let Kubernetes { api, api_trust, account, namespace, .. } = settings;
        Ok(Self {
            server: Server::of(&api.parse()?, || api_trust.connector())?,
            namespace_url: format!("{}/api/v1/namespaces/{namespace}", api.trim_end_matches('/')),
            token_file: account.join("token"),
        })
    }

    /// Reads the object or list at `path` in the namespace.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.request(Method::GET, path, String::new()).await
    }

    /// Applies a JSON merge patch to the object at `path`, and returns the result.
    pub async fn patch<T: DeserializeOwned>(&self, path: &str, patch: &Value) -> Result<T> {
        self.request(Method::PATCH, path, patch.to_string()).await
    }

    async fn request<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: String,
    ) -> Result<T> {
        let token = read_line(&self.token_file)
            .map_err(|cause| anyhow!("cannot read the service account's token: {cause}"))?;
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/{path}", self.namespace_url))
            .header(header::AUTHORIZATION, format!("Bearer {}", token.trim()))
            .header(header::CONTENT_TYPE, "application/merge-patch+json")
            .body(body.into())?;
        let answer = self.server.fetch(request, MAX_KUBERNETES_ANSWER_BYTES).await?;
        ensure!(answer.status().is_success(), "Kubernetes answers {}", answer.status());
        serde_json::from_slice(answer.body()).ok().context("what answers there is not Kubernetes")
    }
}
