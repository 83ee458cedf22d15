//! The gateway's cookies.

use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, header};
use cookie::SameSite;

use crate::gateway::LiveConfig;

/// The token of a login.
pub const LOGIN: Cookie = Cookie("virtgpud-login");
/// Shows that a browser has had a user's present password. It is the digest of that password's hash.
pub const KNOWN_BROWSER: Cookie = Cookie("virtgpud-known");
/// An OpenID login that has begun.
pub const OPENID_ATTEMPT: Cookie = Cookie("virtgpud-attempt");
/// Tells the page why a login at the provider has failed. Another site could write into a URL.
pub const OPENID_PROBLEM: Cookie = Cookie("virtgpud-problem");
/// Shows that this browser has logged out. Its session at the provider must not log it in again unasked.
pub const LOGGED_OUT: Cookie = Cookie("virtgpud-logged-out");

/// A `Set-Cookie` header.
pub type SetCookie = (HeaderName, String);

/// A cookie's name, without any prefix.
#[derive(Clone, Copy)]
pub struct Cookie(&'static str);

impl Cookie {
    /// The cookie's value in a request.
    pub fn get(self, config: &LiveConfig, headers: &HeaderMap) -> Option<String> {
        let name = self.full_name(config);
        let lines = headers.get_all(header::COOKIE).iter();
        let lines = lines.map(|line| String::from_utf8_lossy(line.as_bytes()));
        let mut cookies = lines.flat_map(cookie::Cookie::split_parse_encoded).flatten();
        cookies.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().into())
    }

    /// A header that sets the cookie for `time`.
    pub fn set(self, config: &LiveConfig, value: &str, time: Duration) -> SetCookie {
        let cookie = cookie::Cookie::build((self.full_name(config), value))
            .path("/")
            .http_only(true)
            .secure(config.is_secure())
            .same_site(SameSite::Lax)
            .max_age(cookie::time::Duration::seconds(time.as_secs() as i64))
            .build();
        (header::SET_COOKIE, cookie.encoded().to_string())
    }

    /// A header that removes the cookie.
    pub fn clear(self, config: &LiveConfig) -> SetCookie {
        self.set(config, "", Duration::ZERO)
    }

    /// With the prefix `__Host-`, which needs HTTPS, no other host of the domain can set the cookie.
    fn full_name(self, config: &LiveConfig) -> String {
        let prefix = if config.is_secure() { "__Host-" } else { "" };
        format!("{prefix}{}", self.0)
    }
}
