//! The folders that `virtgpud qemu` shares with its guest, and where that mounts them.

use std::path::Path;

use super::folders::Folders;
use super::progress::note;
use super::qemu::Arguments;
use super::share;

/// The credential from which systemd takes further lines for /etc/fstab, since version 254.
pub const FSTAB_CREDENTIAL: &str = "fstab.extra";

/// Each folder's place in the guest: under /mnt, by its own name, or by its tag if that name is taken.
fn mount_points(folders: &Folders) -> Vec<String> {
    let mut points = Vec::new();
    for (index, folder) in folders.shared.iter().enumerate() {
        let name = folder.host.file_name().and_then(|name| name.to_str());
        let by_name = name.map(|name| format!("/mnt/{name}")).filter(|it| !points.contains(it));
        points.push(by_name.unwrap_or(format!("/mnt/{}", share::tag(index))));
    }
    points
}

fn fstab(folders: &Folders) -> String {
    let escape = |c: char| match c {
        '\0'..=' ' | '\\' => format!("\\{:03o}", u32::from(c)),
        _ => c.into(),
    };
    let line = |(index, point): (usize, String)| {
        let access = if folders.shared[index].is_writable { "rw" } else { "ro" };
        let point: String = point.chars().map(escape).collect();
        format!("{} {point} virtiofs {access},nofail 0 0\n", share::tag(index))
    };
    mount_points(folders).into_iter().enumerate().map(line).collect()
}

/// Adds the folders' devices, after all others. With `takes_fstab`, the guest is also told to mount them.
pub fn add_to(qemu: &mut Arguments, folders: &Folders, private_folder: &Path, takes_fstab: bool) {
    qemu.puts_devices_last = true;
    for (export, point) in folders.exports().zip(mount_points(folders)) {
        export.add_to(qemu, private_folder);
        let (tag, host) = (&export.tag, export.folder.display());
        let automatic =
            if takes_fstab { format!(", which systemd mounts at {point}") } else { String::new() };
        note(format_args!("the guest has {host} as the virtiofs {tag}{automatic}"));
    }
    if takes_fstab && !folders.shared.is_empty() {
        qemu.add_credential(FSTAB_CREDENTIAL, &fstab(folders));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::folders::SharedFolder;

    #[test]
    fn a_name_stays_one_field_and_a_second_of_its_kind_gets_its_tag() {
        let folder = |(host, is_writable): (&str, bool)| SharedFolder {
            host: host.into(),
            guest: host.into(),
            is_writable,
        };
        let shared = [("/a/my\\ ü\n", true), ("/b/my\\ ü\n", false)].map(folder).into();
        assert_eq!(
            fstab(&Folders { shared, start: "/".into() }),
            "share0 /mnt/my\\134\\040ü\\012 virtiofs rw,nofail 0 0\nshare1 /mnt/share1 virtiofs ro,nofail 0 0\n"
        );
    }
}
