//! Building a Debian guest image with mmdebstrap, which needs no root.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::apt_errors;
use super::arch::ARCH;
use super::child::spawn;
use super::progress::{Progress, note};
use super::recipe::Recipe;

/// The file in an image that names its extra packages.
pub const PACKAGE_LIST: &str = "packages";
/// The file in an image that names its Debian release.
pub const SUITE_FILE: &str = "suite";
/// The packages that every image has.
const PACKAGES: &[&str] = &[
    // To boot.
    "tiny-initramfs,busybox-static,zstd,kmod,udev,bindfs,ca-certificates",
    // OpenGL, and programs to try it with.
    "libgl1-mesa-dri,libegl1,libgl1,libgles2,mesa-utils,kmscube,glmark2-es2-drm,glmark2-es2-wayland,libdrm-tests",
    // Desktops.
    "weston,xwayland,seatd,xserver-xorg-core,xserver-xorg-input-libinput,x11-xserver-utils",
    "dbus-daemon,dbus-bin,fonts-dejavu-core",
];
/// mmdebstrap's options. The hooks run [`SCRIPTS`] in the new system, and fetch what they make.
const OPTIONS: &[&str] = &[
    "--verbose",
    "--variant=apt",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-exclude=/usr/share/man/*",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
    // The kernel's package insists on a maker of initrds. This one would look for the builder's root
    // disk, and fail where it sees none. We make our own initrd.
    "--dpkgopt=path-exclude=/usr/sbin/mktirfs",
    r#"--essential-hook=ln -s ../bin/true "$1/usr/sbin/mktirfs""#,
    r#"--customize-hook=mkdir "$1/virtgpud""#,
    "--customize-hook=copy-in customize.sh initrd.sh /virtgpud",
    r#"--customize-hook=chroot "$1" sh /virtgpud/customize.sh"#,
    "--customize-hook=download /virtgpud/kernel kernel",
    "--customize-hook=download /virtgpud/vmlinux vmlinux",
    "--customize-hook=download /virtgpud/initrd initrd",
    r#"--customize-hook=rm -r "$1/virtgpud""#,
];
/// tar2sqfs's options. LZ4 in small blocks is what an emulated CPU unpacks fastest.
const PACK_OPTIONS: &[&str] =
    &["--quiet", "--compressor=lz4", "--block-size=65536", "--no-xattr", "root.squashfs"];
const SCRIPTS: [(&str, &str); 2] = [
    ("customize.sh", include_str!("guest/customize.sh")),
    ("initrd.sh", include_str!("guest/initrd.sh")),
];
/// For each stage: how mmdebstrap's line about it starts, and what we tell the user.
const STAGES: [(&str, &str); 5] = [
    ("I: running apt-get update", "reading Debian's package lists"),
    ("I: downloading packages", "installing the base system"),
    ("I: installing remaining packages", "installing the kernel, Mesa and the desktops"),
    ("I: running special hook: copy-in", "making the initrd"),
    ("I: creating tarball", "packing the image"),
];
/// How many of mmdebstrap's last lines an error quotes.
const QUOTED_LINES: usize = 15;

/// Everything that decides what an image contains, apart from its recipe. It goes into the image's
/// name, so any change to these strings makes every user build anew.
pub fn fingerprint<'a>() -> impl Iterator<Item = &'a str> {
    let scripts = SCRIPTS.map(|(_, text)| text);
    [&[ARCH.debian], PACKAGES, OPTIONS, PACK_OPTIONS, &scripts].concat().into_iter()
}

/// Builds an image in the empty `folder`, by piping mmdebstrap into tar2sqfs.
pub async fn build(recipe: &Recipe, folder: &Path) -> Result<()> {
    note("building a Debian guest image; this takes a few minutes, once");
    for (name, text) in SCRIPTS {
        fs::write(folder.join(name), text)?;
    }
    let mut pack = start(
        Command::new("tar2sqfs").args(PACK_OPTIONS).stdin(Stdio::piped()),
        folder,
        "squashfs-tools-ng",
    )?;
    let tarball: Stdio = pack.stdin.take().context("tar2sqfs has no input")?.try_into()?;
    let mut bootstrap = start_mmdebstrap(recipe, folder, tarball)?;

    let progress = Progress::new();
    let (last_lines, packed) =
        tokio::join!(follow(&mut bootstrap, &progress), pack.wait_with_output());
    let last_lines = last_lines?;
    let packed = packed?;
    if !bootstrap.wait().await?.success() || !packed.status.success() {
        if let Some(cause) = apt_errors::explain(&last_lines, recipe) {
            bail!("cannot build the guest image: {cause}");
        }
        bail!(
            "cannot build the guest image:\n{last_lines}\n{}",
            String::from_utf8_lossy(&packed.stderr).trim_end()
        );
    }

    for (name, _) in SCRIPTS {
        fs::remove_file(folder.join(name))?;
    }
    fs::write(
        folder.join(PACKAGE_LIST),
        recipe.packages.iter().map(|name| format!("{name}\n")).collect::<String>(),
    )?;
    fs::write(folder.join(SUITE_FILE), &recipe.suite)?;
    for file in fs::read_dir(folder)? {
        File::open(file?.path())?.sync_all()?;
    }
    progress.stage("the image is ready");
    Ok(())
}

/// Starts mmdebstrap, which writes the new system to `tarball`.
fn start_mmdebstrap(recipe: &Recipe, folder: &Path, tarball: Stdio) -> Result<Child> {
    let packages = PACKAGES.iter().copied().chain(recipe.packages.iter().map(String::as_str));
    let mut command = Command::new("mmdebstrap");
    // A suite of backports is not whole: it is added to its base release, and preferred.
    let base = recipe.suite.strip_suffix("-backports");
    if let Some(base) = base {
        let add_source = format!("1{{p;s/ {base} / {base}-backports /}}");
        command.arg(format!(r#"--setup-hook=sed -i '{add_source}' "$1/etc/apt/sources.list""#));
        command.arg(format!(r#"--aptopt=APT::Default-Release "{base}-backports""#));
    }
    command
        .args(OPTIONS)
        .arg(format!("--architectures={}", ARCH.debian))
        .arg(format!("--include=linux-image-{}", ARCH.debian))
        .args(packages.map(|names| format!("--include={names}")))
        .args([base.unwrap_or(&recipe.suite), "-"]);
    // The tree takes over a gigabyte, and /tmp is often in RAM.
    command.env("TMPDIR", "/var/tmp").env("LC_ALL", "C").stdin(Stdio::null()).stdout(tarball);
    start(&mut command, folder, "mmdebstrap")
}

/// Starts a program of the Debian package `package` in `folder`, with its stderr piped to us.
fn start(command: &mut Command, folder: &Path, package: &str) -> Result<Child> {
    spawn(command.current_dir(folder).stderr(Stdio::piped()), package)
}

/// Shows mmdebstrap's progress, and returns its last lines.
async fn follow(bootstrap: &mut Child, progress: &Progress) -> Result<String> {
    let mut lines =
        BufReader::new(bootstrap.stderr.take().context("mmdebstrap has no output")?).split(b'\n');
    let mut last = VecDeque::new();
    while let Some(line) = lines.next_segment().await? {
        let line = String::from_utf8_lossy(&line).into_owned();
        match STAGES.iter().find(|(start, _)| line.starts_with(start)) {
            Some((_, stage)) => progress.stage(stage),
            None => progress.detail(&line),
        }
        if last.len() == QUOTED_LINES {
            last.pop_front();
        }
        last.push_back(line);
    }
    Ok(Vec::from(last).join("\n"))
}
