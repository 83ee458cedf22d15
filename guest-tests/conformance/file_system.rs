//! pjdfstest, a suite of POSIX's file-system calls, on a shared folder and on the same folder of the host.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use crate::harness::{Place, peers};

const CONFIG: &str = r#"
features = { posix_fallocate = {}, rename_ctime = {}, utime_now = {}, utimensat = {} }
# Longer than a tick of the clock that stamps files.
settings.naptime = 0.05
dummy_auth.entries = [["nobody", "nogroup"], ["daemon", "daemon"]]
"#;
/// It skips itself where the C library does not know the file system's limit.
const LINK_LIMIT: &str = "link::link_count_max";

fn passed(output: Output) -> BTreeSet<String> {
    let report = String::from_utf8(output.stdout).unwrap();
    println!("{}", report.lines().last().unwrap_or_default());
    report.lines().filter_map(|line| Some(line.strip_suffix(" ok")?.trim().into())).collect()
}

#[test]
#[ignore = "long, and needs root; run scripts/test conformance"]
fn a_shared_folder_passes_what_the_hosts_own_does_but_for_device_files() {
    // The suite acts as other users, who must be able to reach the folder.
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
    fs::copy(peers::path("bin/pjdfstest"), folder.path().join("pjdfstest")).unwrap();
    fs::write(folder.path().join("config"), CONFIG).unwrap();
    let script = r#"./pjdfstest --configuration-file config --path "$PWD""#;

    let on_host = Command::new("sh").args(["-c", script]).current_dir(&folder).output();
    let on_host = passed(on_host.unwrap());
    let in_guest = passed(Place::new().shell("", script).current_dir(&folder).output().unwrap());
    assert!(on_host.len() > 350, "{on_host:?}");
    let needs_device = |name: &str| {
        name.ends_with("::block") || name.starts_with("mknod::") && name.ends_with("::char")
    };
    let lost = on_host.difference(&in_guest);
    let lost: Vec<_> = lost.filter(|name| !needs_device(name) && *name != LINK_LIMIT).collect();
    assert!(lost.is_empty(), "{lost:?}");
}
