//! The page's files, which are built into the binary.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use include_dir::{Dir, include_dir};

/// The page itself.
pub const PAGE: &str = include_str!("page/index.html");

/// The page's folder. Its scripts and style sheets are the same for everyone and need no token,
/// which a page could not pass on to its imports.
pub static FILES: &Dir = &include_dir!("$CARGO_MANIFEST_DIR/src/page");

/// Answers with the script or style sheet of exactly this name at the top of `folder`.
///
/// No other kind of file is found. A page in particular has a route of its own, with its own checks.
pub fn find(folder: &'static Dir, name: &str) -> Option<Response> {
    let content_type = match name.rsplit_once('.')? {
        (_, "css") => "text/css",
        (_, "js") => "text/javascript",
        _ => return None,
    };
    let file = folder.files().find(|file| file.path().as_os_str() == name)?;
    Some(([(header::CONTENT_TYPE, content_type)], file.contents()).into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_scripts_and_style_sheets_are_found_and_only_by_their_exact_names() {
        for (name, content_type) in [("viewer.js", "text/javascript"), ("base.css", "text/css")] {
            assert_eq!(find(FILES, name).unwrap().headers()[header::CONTENT_TYPE], content_type);
        }
        for name in ["index.html", "", "./viewer.js", "../page/viewer.js", "viewer.js/", "no.js"] {
            assert!(find(FILES, name).is_none(), "{name}");
        }
    }
}
