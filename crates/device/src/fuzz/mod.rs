//! The fuzz targets of the device. Each takes the fuzzer's bytes, and panics if it finds a fault.

mod commands;
mod messages;
mod rig;
mod sound;
mod state;
mod streams;
mod transport;
mod vhost_user;

pub use self::commands::commands;
pub use self::messages::messages;
pub use self::sound::sound;
pub use self::state::state;
pub use self::streams::streams;
pub use self::transport::{pci, rings};
pub use self::vhost_user::vhost_user;

#[cfg(test)]
mod tests {
    use virtgpud_fuzzing::try_random_inputs;

    #[test]
    fn commands() {
        try_random_inputs(super::commands);
    }

    #[test]
    fn messages() {
        try_random_inputs(super::messages);
    }

    #[test]
    fn pci() {
        try_random_inputs(super::pci);
    }

    #[test]
    fn rings() {
        try_random_inputs(super::rings);
    }

    #[test]
    fn sound() {
        try_random_inputs(super::sound);
    }

    #[test]
    fn state() {
        try_random_inputs(super::state);
    }

    #[test]
    fn streams() {
        try_random_inputs(super::streams);
    }

    #[test]
    fn vhost_user() {
        try_random_inputs(super::vhost_user);
    }
}
