//! Making a person of what a provider says about them.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use virtgpud_ipc::gateway::OpenId;

use crate::rights::OPENID_PREFIX;
use crate::store::Person;

/// Google's issuer.
pub const GOOGLE: &str = "https://accounts.google.com";
/// The domains of Google's own mailboxes.
const GMAIL: [&str; 2] = ["@gmail.com", "@googlemail.com"];
/// The standard's claim that an address is verified, and Entra's, which is optional there.
const VERIFIED: [&str; 2] = ["email_verified", "xms_edov"];

/// What a provider has said about one person.
pub struct Claims<'a> {
    settings: &'a OpenId,
    /// The claims of the ID token, and perhaps after them those of UserInfo.
    sets: Vec<Value>,
}

impl<'a> Claims<'a> {
    /// Begins with the claims of an ID token that has been verified.
    pub fn new(settings: &'a OpenId, signed: Value) -> Self {
        Self { settings, sets: vec![signed] }
    }

    /// Whether the claims so far name both the person and their groups. Some providers, such as Okta,
    /// keep a part of that out of the ID token.
    pub fn are_complete(&self) -> bool {
        self.get(&self.settings.groups_claim).is_some() && self.person().is_ok()
    }

    /// Adds the answer of the UserInfo endpoint, which must be about the same subject.
    pub fn add(&mut self, user_info: Value) -> Result<()> {
        ensure!(
            user_info["sub"] == self.sets[0]["sub"],
            "the provider's UserInfo is someone else's"
        );
        self.sets.push(user_info);
        Ok(())
    }

    /// The person and their groups, by the claims that the settings name.
    pub fn person(&self) -> Result<Person> {
        let OpenId { user_claim, groups_claim, .. } = self.settings;
        let name = self.get(user_claim).and_then(Value::as_str).filter(|name| !name.is_empty());
        let name = name.with_context(|| format!("the provider has sent no claim {user_claim}"))?;
        if user_claim == "email" {
            self.check_address(name)?;
        }
        let groups = match self.get(groups_claim) {
            Some(Value::Array(groups)) => groups.iter().filter_map(Value::as_str).collect(),
            Some(Value::String(group)) => vec![group.as_str()],
            _ => Vec::new(),
        };
        let groups = groups.into_iter().map(String::from).collect();
        Ok(Person { name: format!("{OPENID_PREFIX}{name}"), groups })
    }

    fn get(&self, name: &str) -> Option<&Value> {
        self.sets.iter().map(|set| &set[name]).find(|value| !value.is_null())
    }

    /// Fails unless the provider has verified that an email address is this person's. Anyone can write
    /// another's address into their profile.
    fn check_address(&self, address: &str) -> Result<()> {
        let about_address = self.sets.iter().filter(|set| set["email"] == address);
        let mut verdicts = about_address.flat_map(|set| VERIFIED.map(|name| &set[name]));
        let verdict = verdicts.find(|verdict| !verdict.is_null()).with_context(|| {
            format!(
                "the provider does not say whether {address} is verified; at Entra, add the optional \
                 claim xms_edov, and elsewhere choose another user-claim"
            )
        })?;
        // Providers send it as a boolean, a number or a text.
        let verdict = verdict.as_str().map_or(verdict.to_string(), str::to_ascii_lowercase);
        ensure!(
            matches!(&*verdict, "true" | "1"),
            "the provider has not verified the address {address}"
        );

        // Whoever has once read mail at an address can keep a private Google account under it. Only
        // an account that its domain manages has `hd`.
        let is_gmail = GMAIL.iter().any(|domain| address.to_ascii_lowercase().ends_with(domain));
        ensure!(
            self.settings.issuer != GOOGLE || is_gmail || self.get("hd").is_some(),
            "{address} is a private Google account, and not one that its domain manages"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn google_vouches_only_for_its_own_mailboxes_and_for_managed_accounts() {
        let settings = OpenId {
            label: String::new(),
            issuer: GOOGLE.into(),
            client_id: String::new(),
            client_secret: None,
            scopes: Vec::new(),
            user_claim: "email".into(),
            groups_claim: "groups".into(),
            link_time: Default::default(),
            trust: Default::default(),
        };
        let is_let_in = |email: &str, hd: Option<&str>| {
            let signed = json!({ "email": email, "email_verified": true, "hd": hd });
            Claims::new(&settings, signed).person().is_ok()
        };
        assert!(is_let_in("kim@example.org", Some("example.org")));
        assert!(is_let_in("kim@gmail.com", None));
        assert!(!is_let_in("kim@example.org", None));
    }
}
