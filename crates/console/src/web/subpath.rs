//! Working behind a proxy that shows the page under a sub-path, such as `/vms/one/`.

use axum::extract::Request;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};

/// Cuts the request's path down to its last segment, since a proxy may pass its sub-path on.
pub async fn strip(mut request: Request) -> Request {
    let uri = request.uri();
    let last_slash = uri.path().rfind('/').unwrap_or_default();
    let rest = uri.path_and_query().and_then(|target| target.as_str()[last_slash..].parse().ok());
    *request.uri_mut() = rest.unwrap_or_default();
    request
}

/// Redirects a URL with a token to the same one with a slash after its path. The page's own links are
/// relative, so its sub-path must end in one. Without a token, the answer is 404.
pub fn add_slash(uri: &Uri) -> Response {
    match uri.query() {
        Some(query) if query.contains("token=") => {
            Redirect::temporary(&format!(".{}/?{query}", uri.path())).into_response()
        }
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}
