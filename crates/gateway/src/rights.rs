//! What the rules and a user's own patterns allow, and ending the links that have lost their ground.

use virtgpud_ipc::gateway::Rule;
use wildmatch::WildMatch;

use super::audit::Entry;
use super::records::Journal;
use super::store::{Person, Right, Rights, Share, State, share_id};

/// The names of people from a provider and from a proxy start with these.
pub const OPENID: &str = "openid:";
pub const PROXY: &str = "proxy:";
const GROUP: &str = "group:";

/// Only ASCII's letter case is ignored, since other letters could pass for someone else's.
fn matches(pattern: &str, name: &str) -> bool {
    WildMatch::new(&pattern.trim().to_ascii_lowercase()).matches(&name.to_ascii_lowercase())
}

fn is_about(pattern: &str, person: &Person) -> bool {
    match pattern.trim().to_ascii_lowercase().strip_prefix(GROUP) {
        Some(group) => person.groups.iter().any(|name| matches(group, name)),
        None => matches(pattern, &person.name),
    }
}

/// The most that the person's own patterns or any rule gives.
pub fn right_of(rules: &[Rule], state: &State, person: &Person, machine: &str) -> Option<Right> {
    let rules = rules.iter().filter(|rule| rule.users.iter().any(|it| is_about(it, person)));
    let own = state.users.get(&person.name).map(|user| (&user.rights.watch, &user.rights.control));
    let has = |patterns: &[String]| patterns.iter().any(|pattern| matches(pattern, machine));
    let grants = rules.map(|rule| (&rule.watch, &rule.control)).chain(own);
    grants
        .filter_map(|(watch, control)| {
            has(control).then_some(Right::Control).or(has(watch).then_some(Right::Watch))
        })
        .max()
}

impl Rights {
    /// Whether these surely allow nothing that `other` does not.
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

/// Removes the links of which `has_ended` holds, so that they stay ended if their ground comes back.
pub fn end_links(
    state: &mut State,
    journal: &mut Journal,
    has_ended: impl Fn(&State, &Share) -> bool,
) {
    let ended = state.shares.iter().filter(|(_, share)| has_ended(state, share));
    for digest in ended.map(|(digest, _)| digest.clone()).collect::<Vec<_>>() {
        if let Some(share) = state.shares.remove(&digest) {
            journal.withdraw(Entry::new("link-ended").about_link(share_id(&digest), &share));
        }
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
