//! Which VM this is, when libvirt starts us and does not say.

use std::fs;

/// libvirt leaves our pid file open in this process. A service manager's cgroup may also tell.
pub fn discover() -> Option<String> {
    let open_files = fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
    let mut names = open_files.filter_map(|path| from_pid_file(path.file_name()?.to_str()?));
    names
        .next()
        .or_else(|| from_cgroup(&fs::read_to_string("/proc/self/cgroup").ok()?))
        .and_then(|name| virtgpud_control::list::parse_name(&name).ok())
}

/// `ID-NAME-ALIAS-vhost-user-gpu.pid`, where the alias is `videoN` or the user's `ua-...`.
fn from_pid_file(file: &str) -> Option<String> {
    let (_id, rest) = file.strip_suffix("-vhost-user-gpu.pid")?.split_once('-')?;
    Some(rest.rsplit_once("-ua-").or_else(|| rest.rsplit_once('-'))?.0.to_owned())
}

/// `machine-qemu\x2dID\x2dNAME.scope` under systemd, and `qemu-ID-NAME.libvirt-qemu` without it.
fn from_cgroup(cgroups: &str) -> Option<String> {
    cgroups.replace(r"\x2d", "-").split(['/', '\n']).find_map(|part| {
        let machine = part
            .strip_suffix(".libvirt-qemu")
            .or_else(|| part.strip_prefix("machine-")?.strip_suffix(".scope"))?;
        Some(machine.strip_prefix("qemu-")?.split_once('-')?.1.to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libvirts_names_are_understood() {
        let name = Some("my-vm-2".to_owned());
        assert_eq!(from_pid_file("7-my-vm-2-video0-vhost-user-gpu.pid"), name);
        assert_eq!(from_pid_file("7-my-vm-2-ua-main-screen-vhost-user-gpu.pid"), name);
        assert_eq!(
            from_cgroup(
                "0::/machine.slice/machine-qemu\\x2d7\\x2dmy\\x2dvm\\x2d2.scope/libvirt/emulator\n"
            ),
            name
        );
        assert_eq!(from_cgroup("0::/machine/qemu-7-my-vm-2.libvirt-qemu/emulator\n"), name);
        assert_eq!(from_cgroup("0::/user.slice/user-1000.slice/session-3.scope\n"), None);
    }
}
