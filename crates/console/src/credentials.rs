//! What a viewer must show to get in. A change holds for later logins, and ends no connection.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use virtgpud_base::sync::lock;
use virtgpud_ipc::console::Secrets;
use virtgpud_net::tls::Identity;

use super::vnc::{Password, Security};

pub struct Credentials {
    requires_tls: bool,
    current: Mutex<(Arc<Security>, Secrets)>,
}

fn security(secrets: &Secrets, requires_tls: bool) -> Result<Arc<Security>> {
    let tls = secrets.identity.as_ref().map(Identity::acceptor).transpose()?;
    let password = secrets.password.as_deref().map(Password::new);
    let locks_out = !secrets.is_password_random;
    Ok(Arc::new(Security { password, locks_out, tls, requires_tls }))
}

impl Credentials {
    pub fn new(secrets: Secrets, requires_tls: bool) -> Result<Self> {
        Ok(Self { requires_tls, current: Mutex::new((security(&secrets, requires_tls)?, secrets)) })
    }

    pub fn replace(&self, secrets: Secrets) -> Result<()> {
        *lock(&self.current) = (security(&secrets, self.requires_tls)?, secrets);
        Ok(())
    }

    pub fn security(&self) -> Arc<Security> {
        lock(&self.current).0.clone()
    }

    pub fn is_token(&self, text: &str) -> bool {
        virtgpud_base::secret::is_same(text, &lock(&self.current).1.token)
    }

    pub fn secrets(&self) -> Secrets {
        lock(&self.current).1.clone()
    }
}
