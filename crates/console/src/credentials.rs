//! The password, token and TLS identity with which viewers log in.
//!
//! The supervisor can replace them. That applies to later logins, and ends no connection.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use subtle::ConstantTimeEq;
use virtgpud_base::secret::is_same;
use virtgpud_base::sync::lock;
use virtgpud_ipc::console::Secrets;
use virtgpud_net::tls::{Identity, TlsAcceptor};
use virtgpud_rfb::security::vnc_response;

/// The credentials that are valid now.
pub struct Credentials {
    requires_tls: bool,
    current: Mutex<Current>,
}

struct Current {
    secrets: Secrets,
    /// Made from `secrets`.
    security: Arc<Security>,
}

/// What a new connection must go through. The default asks for nothing.
#[derive(Default)]
pub struct Security {
    pub password: Option<Password>,
    pub tls: Option<TlsAcceptor>,
    /// Whether VNC viewers that do not use `tls` are turned away.
    pub requires_tls: bool,
}

/// The VNC password.
pub struct Password {
    /// The line that the user has given. Spaces around it may or may not be meant, so both readings
    /// are accepted.
    text: String,
    is_random: bool,
}

impl Credentials {
    /// Fails if the TLS identity in `secrets` is unusable.
    pub fn new(secrets: Secrets, requires_tls: bool) -> Result<Self> {
        Ok(Self { requires_tls, current: Mutex::new(Current::new(secrets, requires_tls)?) })
    }

    /// Puts new secrets in force. If their TLS identity is unusable, nothing changes.
    pub fn replace(&self, secrets: Secrets) -> Result<()> {
        *lock(&self.current) = Current::new(secrets, self.requires_tls)?;
        Ok(())
    }

    /// What a connection that arrives now must go through.
    pub fn security(&self) -> Arc<Security> {
        lock(&self.current).security.clone()
    }

    /// Whether `text` is the web viewer's token. The comparison takes constant time.
    pub fn is_token(&self, text: &str) -> bool {
        is_same(text, &lock(&self.current).secrets.token)
    }

    /// A copy of the secrets, for `status`.
    pub fn secrets(&self) -> Secrets {
        lock(&self.current).secrets.clone()
    }
}

impl Current {
    fn new(secrets: Secrets, requires_tls: bool) -> Result<Self> {
        let tls = secrets.identity.as_ref().map(Identity::acceptor).transpose()?;
        let is_random = secrets.is_password_random;
        let password = secrets.password.clone().map(|text| Password { text, is_random });
        Ok(Self { secrets, security: Arc::new(Security { password, tls, requires_tls }) })
    }
}

impl Password {
    /// Whether `response` answers `challenge` in VNC authentication. The comparison takes constant time.
    pub fn accepts(&self, challenge: [u8; 16], response: &[u8; 16]) -> bool {
        let matches = |text: &str| vnc_response(text, challenge).ct_eq(response);
        (matches(&self.text) | matches(self.text.trim())).into()
    }

    /// Whether wrong passwords should lock their host out. A random password cannot be guessed in
    /// any case, and a lockout would let every local user keep its owner out.
    pub fn is_guessable(&self) -> bool {
        !self.is_random
    }
}
