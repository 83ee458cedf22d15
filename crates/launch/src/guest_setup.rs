//! What tells a throw-away guest what to be: its init, and the settings that steer that.
//!
//! The boot settings are in the initrd, and hold only what a template depends on. All settings come later, on the
//! port of notices.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use virtgpud_control::Status;
use virtgpud_ipc::console::LayoutName;

use super::guest_spec::{Desktop, Devices, GlDriver, GuestSpec, name_of};
use super::root::Root;
use super::{blank_cursor, share, shell, write_initrd};

/// The programs in the guest's `/run/virtgpud`, by their names there.
pub const PROGRAMS: [(&str, &[u8]); 5] = [
    ("init", include_bytes!("guest/init.sh")),
    ("files.sh", include_bytes!("guest/files.sh")),
    ("desktop.sh", include_bytes!("guest/desktop.sh")),
    ("follow-monitors", include_bytes!("guest/follow-monitors.sh")),
    ("executor", include_bytes!(concat!(env!("OUT_DIR"), "/executor"))),
];
const GUEST_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/usr/games";
/// The path of a container image that sets none. It may have a /bin of its own.
const CONTAINER_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A line of shell that sets a variable.
fn assignment(name: &str, value: &OsStr) -> Vec<u8> {
    [name.as_bytes(), b"=", &shell::quote(value), b"\n"].concat()
}

/// The shell script that sets these variables.
fn script(variables: &[(&str, OsString)]) -> Vec<u8> {
    variables.iter().flat_map(|(name, value)| assignment(name, value)).collect()
}

fn switch(is_on: bool) -> OsString {
    if is_on { "yes" } else { "" }.into()
}

impl GuestSpec {
    /// Writes the guest's initrd into `folder`, and returns its path.
    pub(crate) fn write_setup(
        &self,
        folder: &Path,
        backend: &Status,
        devices: Devices,
    ) -> Result<PathBuf> {
        let setup = folder.join("setup");
        fs::create_dir(&setup)?;
        for (name, contents) in PROGRAMS {
            fs::write(setup.join(name), contents)?;
            fs::set_permissions(setup.join(name), PermissionsExt::from_mode(0o755))?;
        }
        fs::write(setup.join("settings"), self.boot_settings(backend, devices)?)?;
        blank_cursor::write_theme(&setup.join("icons"))?;
        if let Some(kernel) = &self.kernel {
            kernel.write_boot_modules(&setup.join("boot-modules"))?;
            if kernel.modules.is_some() {
                kernel.write_index(&setup.join("modules"))?;
            }
        }
        let initrd = folder.join("initrd");
        write_initrd(&self.image, &setup, &initrd)?;
        fs::remove_dir_all(setup)?;
        Ok(initrd)
    }

    /// The shell script that sets the variables with which `guest/init.sh` begins.
    pub(crate) fn boot_settings(&self, backend: &Status, devices: Devices) -> Result<Vec<u8>> {
        let mut settings = vec![("network", switch(self.network))];
        match devices {
            Devices::None => settings.extend([
                ("is_bare", switch(true)),
                ("has_desktop", switch(self.desktop.is_some())),
            ]),
            _ => settings.extend(self.desktop_settings(backend)?),
        }
        Ok(script(&settings))
    }

    fn desktop_settings(&self, backend: &Status) -> Result<Vec<(&str, OsString)>> {
        let LayoutName { layout, variant } =
            backend.keyboard_layout.parse().map_err(anyhow::Error::msg)?;
        let has_3d = backend.renderer.name.is_some();
        let hides_cursor = self.desktop == Some(Desktop::Wayland) && !has_3d && !self.cursor;
        Ok(vec![
            ("desktop", self.desktop.map(name_of).unwrap_or_default().into()),
            ("has_3d", switch(has_3d)),
            ("hides_cursor", switch(hides_cursor)),
            ("layout", layout.into()),
            ("variant", variant.into()),
            ("has_user", switch(self.user.is_some())),
            ("host_root", switch(matches!(self.root, Root::Host))),
            ("is_container", switch(matches!(self.root, Root::Container(_)))),
            ("has_root_disk", switch(self.root.disk().is_some())),
        ])
    }

    /// The shell script that sets all variables which steer `guest/init.sh`.
    pub(crate) fn settings(&self, backend: &Status) -> Result<Vec<u8>> {
        let mut settings = self.desktop_settings(backend)?;
        settings.extend([
            ("folder", self.folders.start.clone().into()),
            ("shares", OsString::from_vec(shell::line(self.mounts()))),
            ("exports", OsString::from_vec(self.variables(backend))),
            ("needs_vulkan", switch(self.needs_vulkan)),
            ("host_uid", rustix::process::getuid().as_raw().to_string().into()),
            ("host_home", std::env::home_dir().unwrap_or("/root".into()).into()),
        ]);
        if let Some(user) = &self.user {
            let account = user.account(&self.working_folder);
            settings.extend([
                ("user", account.key.into()),
                ("name", account.name.into()),
                ("uid", account.id.to_string().into()),
                ("gid", account.group.to_string().into()),
                ("group_name", account.group_name.unwrap_or_default().into()),
                ("has_own_group", switch(account.has_own_group)),
            ]);
        }
        Ok(script(&settings))
    }

    /// Three words for each shared folder: its tag, its place in the guest, and `rw` or `ro`.
    fn mounts(&self) -> impl Iterator<Item = OsString> {
        self.folders.shared.iter().enumerate().flat_map(|(index, folder)| {
            let access = if folder.is_writable { "rw" } else { "ro" };
            [share::tag(index).into(), folder.guest.clone().into(), access.into()]
        })
    }

    /// The environment variables that choose Mesa's drivers in the guest.
    fn mesa_variables(&self, backend: &Status) -> impl Iterator<Item = (&str, &str)> {
        // The compositor's OpenGL may be unable to import what Venus draws, so that goes as pixels.
        let mut variables = vec![("MESA_VK_WSI_DEBUG", "sw")];
        if self.gl == GlDriver::Zink {
            variables.push(("MESA_LOADER_DRIVER_OVERRIDE", "zink"));
            if backend.renderer.gpu.is_none() {
                // Only then does zink accept a Vulkan device that is a CPU.
                variables.push(("LIBGL_ALWAYS_SOFTWARE", "1"));
            }
        } else if matches!(self.root, Root::Container(_)) && backend.renderer.name.is_some() {
            // Where virgl fails, Mesa would take llvmpipe without a word. This names the only driver that it may
            // fall back on, and it has none of that name.
            variables.push(("GALLIUM_DRIVER", "virgl"));
        }
        variables.into_iter()
    }

    /// The shell script that exports what commands get beyond the variables of `guest/init.sh`.
    fn variables(&self, backend: &Status) -> Vec<u8> {
        let path = match (&self.root, std::env::var_os("PATH")) {
            (Root::Host, Some(host_path)) => host_path,
            (Root::Container(_), _) => CONTAINER_PATH.into(),
            _ => GUEST_PATH.into(),
        };
        let mut variables = vec![("PATH", path)];
        variables.extend(self.mesa_variables(backend).map(|(name, value)| (name, value.into())));
        if self.desktop == Some(Desktop::Wayland) && matches!(self.root, Root::GuestImage) {
            // Through Xwayland, a game gets its full size only after it has settled on another. Any other root may have
            // an SDL before 2.0.22, which takes no list here.
            variables.push(("SDL_VIDEODRIVER", "wayland,x11".into()));
        }
        let host_user = rustix::process::getuid();
        if !host_user.is_root() && self.user.is_none() {
            // The command is root on the user's behalf, as under sudo, so git trusts the user's files.
            variables.push(("SUDO_UID", host_user.as_raw().to_string().into()));
        }
        let export =
            |(name, value): (_, OsString)| [b"export ", &assignment(name, &value)[..]].concat();
        variables.into_iter().flat_map(export).collect()
    }
}
