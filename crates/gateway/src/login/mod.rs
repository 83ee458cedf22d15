//! Finding out who is there: by a password, an OpenID provider or a trusted proxy.

mod openid;
mod pacer;
pub mod password;
pub mod proxy;

pub use self::openid::{Attempt, Provider};
pub use self::pacer::{Pacer, QueueKey};
