//! The agent of the built-in desktops, which shares their clipboard with the host.
//!
//! It speaks the clipboard's part of spice-vdagent's protocol. spice-vdagent itself would need GTK in every image, and
//! would start Xwayland at each boot. This one leaves the X server alone until the host first asks for something.
//! Under Wayland, weston carries texts between X11's clipboard and its own.

mod host;
mod selection;
mod x11;

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;

use self::host::{Host, Message};
use self::selection::Selection;
use crate::sys;

/// A type of content, by its number in spice-vdagent's protocol.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Text = 1,
    Png = 2,
}

impl Kind {
    const ALL: [Self; 2] = [Self::Text, Self::Png];
}

/// Serves the virtio port at `port`, until that fails.
pub fn run(port: &OsStr) -> io::Result<()> {
    let mut host = Host::open(port)?;
    let mut selection: Option<Selection> = None;
    loop {
        let mut files = vec![host.as_fd()];
        files.extend(selection.as_ref().map(AsFd::as_fd));
        let has_message = sys::readable(&files, None)[0];
        let message = if has_message { host.receive()? } else { None };
        if let Err(cause) = serve(&mut host, &mut selection, message) {
            eprintln!("the clipboard's agent has lost the X server: {cause}");
            selection = None;
            host.send(Message::Release)?;
        }
    }
}

/// Acts on the host's message, if there is one, and then on the X server's events.
fn serve(
    host: &mut Host,
    selection: &mut Option<Selection>,
    message: Option<Message>,
) -> io::Result<()> {
    match (message, selection.as_mut()) {
        (Some(Message::Greeting), current) => {
            current.into_iter().for_each(Selection::meet_new_host);
            host.send(Message::Greeting)?;
        }
        (Some(Message::Grab(kinds)), _) => connected(selection)?.take(kinds)?,
        (Some(Message::Release), Some(selection)) => selection.give_up()?,
        (Some(Message::Content(content)), Some(selection)) => selection.paste(content)?,
        (Some(Message::Request(kind)), _) => {
            // The host hears of every earlier copy before it gets the answer, and it gets one whatever happens.
            let content = connected(selection).and_then(|selection| {
                selection.catch_up(host)?;
                kind.map_or(Ok(None), |kind| selection.fetch(kind, host.max_clipboard_bytes))
            });
            let (content, outcome) = match content {
                Ok(data) => (kind.zip(data), Ok(())),
                Err(cause) => (None, Err(cause)),
            };
            host.send(Message::Content(content))?;
            outcome?;
        }
        _ => {}
    }
    selection.as_mut().map_or(Ok(()), |selection| selection.catch_up(host))
}

fn connected(selection: &mut Option<Selection>) -> io::Result<&mut Selection> {
    match selection {
        Some(selection) => Ok(selection),
        None => Ok(selection.insert(Selection::connect()?)),
    }
}
