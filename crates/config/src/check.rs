//! The rules that concern several options. They are checked once, after flags and files are merged.

use virtgpud_host::RendererChoice;
use virtgpud_screen::limits::MAX_HEADS;

use crate::file::Mistake;
use crate::{Config, RemoteOptions, RenderOptions};

/// Pairs of options that say the same thing in different ways, so that only one can be in use.
const RIVALS: [[&str; 2]; 18] = [
    ["socket-path", "fd"],
    ["socket-path", "vfio-user"],
    ["fd", "vfio-user"],
    ["vulkan", "no-vulkan"],
    ["gpu", "render-node"],
    ["qmp-input", "qmp"],
    ["qmp-input", "keyboard-socket"],
    ["qmp-input", "tablet-socket"],
    ["qmp-input", "keyboard-vfio-user"],
    ["qmp-input", "tablet-vfio-user"],
    ["keyboard-socket", "keyboard-vfio-user"],
    ["tablet-socket", "tablet-vfio-user"],
    ["mouse-socket", "mouse-vfio-user"],
    ["pen-socket", "pen-vfio-user"],
    ["touchscreen-socket", "touchscreen-vfio-user"],
    ["gamepad-socket", "gamepad-vfio-user"],
    ["sound-socket", "sound-vfio-user"],
    ["agent-socket", "agent-vfio-user"],
];

/// The keys that cannot be in use together with `key`.
pub fn rivals_of(key: &str) -> impl Iterator<Item = &'static str> {
    RIVALS
        .into_iter()
        .filter(move |pair| pair.contains(&key))
        .flatten()
        .filter(move |&it| it != key)
}

impl Config {
    /// The keys that have a value, or are switched on.
    pub(crate) fn keys_in_use(&self) -> Vec<String> {
        let mut config = self.clone();
        let fields = config.fields().into_iter();
        fields.filter(|(key, field)| !field.to_flags(key).is_empty()).map(|(key, _)| key).collect()
    }

    /// Fails if options contradict each other, or would expose the VM to other hosts unprotected.
    pub fn check(&self) -> Result<(), Mistake> {
        let in_use = self.keys_in_use();
        for [first, second] in RIVALS {
            if in_use.contains(&first.into()) && in_use.contains(&second.into()) {
                return Err(Mistake(format!("--{first} cannot be used with --{second}")));
            }
        }
        if self.connections.vfio_user.is_some() && self.connections.snapshots {
            return mistake("--snapshots cannot be used with --vfio-user; give --state-socket");
        }
        if self.connections.state_socket.is_some() && self.connections.vfio_user.is_none() {
            return mistake("--state-socket needs --vfio-user");
        }
        if self.vm.display.resolution.len() > MAX_HEADS {
            return mistake(format!(
                "--resolution makes a head each time, and {MAX_HEADS} are the most"
            ));
        }
        check_rendering(&self.vm.rendering)?;
        check_remote(&self.vm.remote)
    }
}

fn mistake(complaint: impl Into<String>) -> Result<(), Mistake> {
    Err(Mistake(complaint.into()))
}

fn check_rendering(options: &RenderOptions) -> Result<(), Mistake> {
    if (options.virgl || options.vulkan) && options.renderer == RendererChoice::TwoD {
        let flag = if options.virgl { "virgl" } else { "vulkan" };
        return mistake(format!("--{flag} asks for 3D, but --renderer 2d turns it off"));
    }
    let names_gpu = options.gpu.is_some() || options.chosen_node().is_some();
    if names_gpu && !options.may_use_gpu() {
        return mistake(
            "a GPU is named, but --renderer asks for none; under libvirt, set ignore-render-node",
        );
    }
    Ok(())
}

fn check_remote(options: &RemoteOptions) -> Result<(), Mistake> {
    if options.tls_cert.is_some() != options.tls_key.is_some() {
        return mistake("--tls-cert and --tls-key go together");
    }
    if options.downloads.is_some() && !options.clipboard.allows_from_guest() {
        return mistake(
            "--downloads lets files out of the guest, but --clipboard lets nothing out",
        );
    }
    let has_tls = options.tls_cert.is_some();
    let has_password = options.password_file.is_some();
    let exposed = |flag: &str, needs: &str| {
        mistake(format!(
            "other hosts could reach {flag}, so it needs {needs}; or use 127.0.0.1 and a tunnel, or pass --insecure"
        ))
    };
    if options.requires_tls(options.vnc.as_ref()) && !(has_tls && has_password) {
        return exposed("--vnc", "--password-file, --tls-cert and --tls-key");
    }
    if options.requires_tls(options.web.as_ref()) && !has_tls {
        return exposed("--web", "--tls-cert and --tls-key");
    }
    Ok(())
}
