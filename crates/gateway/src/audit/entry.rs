//! One line of the audit log.

use std::time::SystemTime;

use serde::Serialize;
use virtgpud_net::Peer;

use crate::store::{Right, Rights, Share};

/// The version of the lines' format.
const VERSION: u32 = 1;

/// Who does something, and from where.
pub struct Actor {
    who: Option<String>,
    from: Option<String>,
}

impl Actor {
    /// Whoever runs this process, or has run it through sudo.
    pub fn local() -> Self {
        let own_uid = rustix::process::getuid().as_raw().to_string();
        let uid = std::env::var("SUDO_UID").unwrap_or(own_uid);
        Self { who: Some(format!("uid:{uid}")), from: None }
    }

    /// The client of a request, with their name if that is known.
    pub fn remote(who: Option<String>, peer: Peer) -> Self {
        let from = peer.address().map_or("unix".into(), |address| address.to_string());
        Self { who, from: Some(from) }
    }

    /// An entry for something that this actor does.
    pub fn entry(&self, event: &'static str) -> Entry {
        Entry { who: self.who.clone(), from: self.from.clone(), ..Entry::new(event) }
    }
}

/// One event. The names of its fields are those in the file.
#[derive(Clone, Default, Serialize)]
pub struct Entry {
    pub event: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub who: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub right: Option<Right>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// A user's rights before a change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Rights>,
    /// A user's rights after a change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Rights>,
}

impl Entry {
    pub fn new(event: &'static str) -> Self {
        Self { event, ..Self::default() }
    }

    /// Sets the entry's `detail`.
    pub fn about(self, detail: impl ToString) -> Self {
        Self { detail: Some(detail.to_string()), ..self }
    }

    /// Names the link that the event is about.
    pub fn about_link(self, id: &str, share: &Share) -> Self {
        Self { machine: Some(share.machine.clone()), right: Some(share.right), ..self.about(id) }
    }

    /// The JSON for the file, with the present time.
    pub(super) fn into_line(self) -> String {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        serde_json::to_string(&Line { version: VERSION, time, entry: self })
            .expect("an entry has only texts")
    }
}

#[derive(Serialize)]
struct Line {
    version: u32,
    time: String,
    #[serde(flatten)]
    entry: Entry,
}
