//! What the rules and a user's own patterns allow.

use virtgpud_ipc::gateway::Rule;
use wildmatch::WildMatch;

use crate::store::{Person, Right, Rights, State};

/// The names of people from an OpenID provider start with this.
pub const OPENID_PREFIX: &str = "openid:";
/// The names of people from a proxy start with this.
pub const PROXY_PREFIX: &str = "proxy:";
/// In a rule's `users`, this marks a pattern of groups.
const GROUP_PREFIX: &str = "group:";

/// Whether a name fits a pattern. Only ASCII's letter case is ignored, since other letters could pass
/// for someone else's.
fn matches(pattern: &str, name: &str) -> bool {
    WildMatch::new(&pattern.trim().to_ascii_lowercase()).matches(&name.to_ascii_lowercase())
}

/// Whether a pattern in a rule's `users` means this person.
fn is_about(pattern: &str, person: &Person) -> bool {
    match pattern.trim().to_ascii_lowercase().strip_prefix(GROUP_PREFIX) {
        Some(group) => person.groups.iter().any(|name| matches(group, name)),
        None => matches(pattern, &person.name),
    }
}

/// The highest right at a machine that the person's own patterns or any rule gives.
pub fn right_of(rules: &[Rule], state: &State, person: &Person, machine: &str) -> Option<Right> {
    let covers_machine =
        |patterns: &[String]| patterns.iter().any(|pattern| matches(pattern, machine));
    let granted_by = |watch: &[String], control: &[String]| {
        if covers_machine(control) {
            Some(Right::Control)
        } else if covers_machine(watch) {
            Some(Right::Watch)
        } else {
            None
        }
    };
    let user = state.users.get(&person.name);
    let mut highest = user.and_then(|user| granted_by(&user.rights.watch, &user.rights.control));
    for rule in rules {
        if rule.users.iter().any(|pattern| is_about(pattern, person)) {
            highest = highest.max(granted_by(&rule.watch, &rule.control));
        }
    }
    highest
}

impl Rights {
    /// Whether these rights surely allow nothing that `other` does not.
    pub fn are_within(&self, other: &Self) -> bool {
        // A `?` would match the character `*`, which stands for more than one.
        let covers = |wide: &String, narrow: &String| {
            wide == narrow
                || (matches(wide, narrow) && !(wide.contains('?') && narrow.contains('*')))
        };
        let is_controlled = |narrow| other.control.iter().any(|wide| covers(wide, narrow));
        let is_watched = |narrow| other.watch.iter().any(|wide| covers(wide, narrow));
        self.control.iter().all(is_controlled)
            && self.watch.iter().all(|narrow| is_watched(narrow) || is_controlled(narrow))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_passes_for_a_group_or_for_another_name() {
        let person =
            |name: &str, group: &str| Person { name: name.into(), groups: vec![group.into()] };
        assert!(is_about(" Group:OPS", &person("proxy:kim", "ops")));
        assert!(is_about("openid:*@example.org", &person("openid:Kim@Example.org", "")));
        assert!(!is_about("*ops", &person("kim", "ops")));
        assert!(!is_about("group:ops", &person("proxy:group:ops", "")));
        assert!(!is_about("kim", &person("openid:kim", "kim")));
        assert!(!is_about("openid:kim", &person("openid:\u{212a}im", "")));
    }

    #[test]
    fn no_wider_right_passes_for_a_narrower() {
        let rights = |watch: &str, control: &str| Rights {
            watch: watch.split_terminator(',').map(String::from).collect(),
            control: control.split_terminator(',').map(String::from).collect(),
        };
        let earlier = rights("web-?", "ci-*");
        for narrower in [rights("", ""), rights("ci-*,web-1", "ci-?"), earlier.clone()] {
            assert!(narrower.are_within(&earlier));
        }
        for wider in [rights("web-*", ""), rights("", "web-1"), rights("*", "")] {
            assert!(!wider.are_within(&earlier));
        }
    }
}
