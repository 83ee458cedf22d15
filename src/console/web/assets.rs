//! The page's files, which are built into the binary.

use axum::Router;
use axum::http::header;
use axum::routing::get;

pub const PAGE: &str = include_str!("viewer/index.html");

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        [$((concat!("/", $name), include_str!(concat!("viewer/", $name)))),*]
    };
}

/// These are the same for everyone and need no token, which a page cannot pass on to its imports.
pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = files![
        "clipboard.js",
        "copypaste.js",
        "decoders.js",
        "desk.js",
        "dialogs.js",
        "dom.js",
        "files.js",
        "fullscreen.js",
        "head.js",
        "keyboard.js",
        "keyevents.js",
        "link.js",
        "menus.js",
        "notices.js",
        "onscreen.js",
        "panel.js",
        "pointer.js",
        "reader.js",
        "rfb.js",
        "scancodes.js",
        "screenshot.js",
        "server.js",
        "session.js",
        "sizing.js",
        "sound.js",
        "status.js",
        "stored.js",
        "text.js",
        "toolbar.js",
        "touch.js",
        "turns.js",
        "typing.js",
        "view.js",
        "viewer.css",
        "viewer.js"
    ];
    files.into_iter().fold(Router::new(), |router, (path, text)| {
        let kind = if path.ends_with(".css") { "text/css" } else { "text/javascript" };
        router.route(path, get(([(header::CONTENT_TYPE, kind)], text)))
    })
}
