//! Who runs the commands in a guest.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::str::FromStr;

/// The first id that Debian gives to a person.
const ORDINARY_ID: u32 = 1000;

/// As `--user` names one. The guest makes the account unless it has it.
#[derive(Clone)]
pub enum User {
    /// Whoever owns the working folder, unless that is root.
    Owner,
    Named(String),
    Numbered {
        id: u32,
        group: Option<u32>,
    },
}

/// What the guest looks for in `/etc/passwd`, and what it writes there if that is missing.
pub struct Account {
    /// A name or an id.
    pub key: String,
    pub name: String,
    pub id: u32,
    pub group: u32,
    /// The group counts even if the account exists.
    pub has_own_group: bool,
}

impl FromStr for User {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (id, group) = text.split_once(':').map_or((text, None), |(id, it)| (id, Some(it)));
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
    pub fn account(&self, working_folder: &Path) -> Account {
        let owner = working_folder.metadata().ok().filter(|folder| folder.uid() != 0);
        let (id, group) = owner.map_or((ORDINARY_ID, ORDINARY_ID), |it| (it.uid(), it.gid()));
        let numbered = |id: u32, group, has_own_group| Account {
            key: id.to_string(),
            name: "user".into(),
            id,
            group,
            has_own_group,
        };
        match self {
            Self::Owner => numbered(id, group, false),
            Self::Named(name) => {
                Account { key: name.clone(), name: name.clone(), ..numbered(id, group, false) }
            }
            &Self::Numbered { id, group } => numbered(id, group.unwrap_or(id), group.is_some()),
        }
    }
}
