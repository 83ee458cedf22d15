//! The gateway process: many machines' consoles behind one login.
//!
//! | Modules | Job |
//! |---|---|
//! | [`config`] | Turning flags and the config file into settings, in the supervisor |
//! | `process`, `gateway` | Starting, taking new settings, and what all requests share |
//! | `web`, `route`, `channel` | Serving browsers |
//! | `login` | Finding out who is there |
//! | `access`, `policy`, `rights` | Deciding what they may do |
//! | `machines`, `kubernetes` | Knowing which machines there are |
//! | `backend`, `vnc`, `dial` | Connecting a page to one of them |
//! | [`users`], [`links`] | Changing who has access, for the page and for the command line |
//! | [`records`], [`store`], `audit`, [`folder`], [`url`] | What is kept on disk |

mod access;
mod audit;
mod backend;
mod cached;
mod channel;
pub mod config;
mod dial;
pub mod folder;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gateway;
mod kubernetes;
mod limits;
pub mod links;
mod login;
mod machines;
mod policy;
mod process;
pub mod records;
mod rights;
mod route;
pub mod store;
pub mod url;
pub mod users;
mod view_only;
mod vnc;
mod web;

pub use self::login::password;
pub use self::process::main;
