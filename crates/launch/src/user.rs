//! Who runs the commands in a guest.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::str::FromStr;

/// The first id that Debian gives to a person.
const ORDINARY_ID: u32 = 1000;

/// The value of `--user`. The guest creates the account if it has none like it.
#[derive(Clone)]
pub enum User {
    /// Whoever owns the working folder, unless that is root.
    Owner,
    Named(String),
    Numbered {
        id: u32,
        group: Option<u32>,
    },
    /// A container image's `USER`, with a group. Each is a name or an id.
    InGroup(Box<User>, Box<User>),
}

/// What the guest looks for in `/etc/passwd`, and what it writes there if that is missing.
pub struct Account {
    /// The name or the id to look for.
    pub key: String,
    pub name: String,
    pub id: u32,
    pub group: u32,
    /// The group to look for in `/etc/group`, if it was given by its name.
    pub group_name: Option<String>,
    /// Whether the user has named the group, which then overrides that of an existing account.
    pub has_own_group: bool,
}

impl FromStr for User {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (id, group) = match text.split_once(':') {
            Some((id, group)) => (id, Some(group)),
            None => (text, None),
        };
        let is_name = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        match (id.parse(), group.map(str::parse).transpose()) {
            _ if text.is_empty() => Ok(Self::Owner),
            _ if is_name => Ok(Self::Named(text.into())),
            // To Linux, the highest id means none.
            (Ok(id), Ok(group)) if id != u32::MAX && group != Some(u32::MAX) => {
                Ok(Self::Numbered { id, group })
            }
            _ => Err("expected a user's name, or an id such as 1000 or 1000:100"),
        }
    }
}

impl User {
    /// Reads the `USER` of a container image: a name or an id, and perhaps a group after a colon. `None` is root.
    pub(crate) fn of_image(text: &str) -> anyhow::Result<Option<Self>> {
        let parse = |part: &str| match part.parse() {
            Ok(user @ (Self::Named(_) | Self::Numbered { group: None, .. })) => Ok(user),
            _ => Err(anyhow::anyhow!("{part:?} is neither a name nor an id")),
        };
        Ok(match text.split_once(':') {
            _ if text.split(':').all(|part| ["", "0", "root"].contains(&part)) => None,
            Some((user, group)) => Some(Self::InGroup(parse(user)?.into(), parse(group)?.into())),
            None => Some(parse(text)?),
        })
    }

    /// The account to find or create. Unless the user has given ids, it has those of the owner of
    /// `working_folder`.
    pub fn account(&self, working_folder: &Path) -> Account {
        let (id, group) = match working_folder.metadata() {
            Ok(folder) if folder.uid() != 0 => (folder.uid(), folder.gid()),
            _ => (ORDINARY_ID, ORDINARY_ID),
        };
        let numbered = |id: u32, group, has_own_group| Account {
            key: id.to_string(),
            name: "user".into(),
            id,
            group,
            group_name: None,
            has_own_group,
        };
        match self {
            Self::Owner => numbered(id, group, false),
            Self::Named(name) => {
                Account { key: name.clone(), name: name.clone(), ..numbered(id, group, false) }
            }
            &Self::Numbered { id, group } => numbered(id, group.unwrap_or(id), group.is_some()),
            Self::InGroup(user, group) => {
                let is_name = matches!(**group, Self::Named(_));
                let Account { name, id, .. } = group.account(working_folder);
                let group_name = is_name.then_some(name);
                Account {
                    group: id,
                    group_name,
                    has_own_group: true,
                    ..user.account(working_folder)
                }
            }
        }
    }
}
