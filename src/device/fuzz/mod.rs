//! The fuzz targets of the device.

mod commands;
mod messages;
mod peers;
mod rig;
mod sound;
mod state;
mod transport;
mod vhost_user;

pub use self::commands::commands;
pub use self::messages::messages;
pub use self::sound::sound;
pub use self::state::state;
pub use self::transport::{pci, rings};
pub use self::vhost_user::vhost_user;
