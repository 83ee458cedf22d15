//! Authenticating the gateway's visitors: by a password, an OpenID provider or a trusted proxy.
//!
//! [`Pacer`] limits the rate at which passwords can be guessed.

mod openid;
mod pacer;
pub mod password;
pub mod proxy;

pub use self::openid::{Attempt, Provider};
pub use self::pacer::{Pacer, QueueKey};
