//! The page's files, which are built into the binary.

use axum::http::header;
use axum::response::{IntoResponse, Response};

pub const PAGE: &str = include_str!("page/index.html");

/// Pairs the names of files in the folder `page` with their texts.
#[macro_export]
macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("page/", $name)))),*]
    };
}

/// These are the same for everyone and need no token, which a page cannot pass on to its imports.
#[rustfmt::skip]
pub const FILES: &[(&str, &str)] = files![
    "base.css", "clipboard.js", "copying.js", "decoders.js", "desk.js", "dialogs.js", "dom.js",
    "files.js", "fullscreen.js", "head.js", "keyboard.js", "keyevents.js", "link.js", "menus.js",
    "notices.js", "onscreen.js", "panel.js", "pasting.js", "pointer.js", "reader.js", "rfb.js",
    "scancodes.js", "screenshot.js", "server.js", "session.js", "sizing.js", "sound.js", "stage.js",
    "status.js", "stored.js", "text.js", "toolbar.js", "touch.js", "turns.js", "typing.js", "view.js",
    "viewer.css", "viewer.js",
];

/// Answers with the script or style sheet of that name.
pub fn find(files: &[(&str, &'static str)], name: &str) -> Option<Response> {
    let kind = if name.ends_with(".css") { "text/css" } else { "text/javascript" };
    let (_, text) = files.iter().find(|file| file.0 == name)?;
    Some(([(header::CONTENT_TYPE, kind)], *text).into_response())
}
