//! What a test guest boots from. Both folders are made once for all tests.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use crate::support::{SOURCE, stdout, virtgpud};

/// The default image, as `virtgpud image` builds it.
pub static IMAGE: LazyLock<PathBuf> = LazyLock::new(|| {
    stdout(virtgpud().args(["image", "build"]).stderr(Stdio::inherit()).output().unwrap())
        .trim_end()
        .into()
});

/// The guest's `/run/virtgpud`: its init, and the test programs.
pub static SHARE: LazyLock<PathBuf> = LazyLock::new(|| {
    let share = Path::new(env!("CARGO_TARGET_TMPDIR")).join("guest-share");
    let source = Path::new(SOURCE).join("guest-tests");
    fs::create_dir_all(&share).unwrap();
    fs::copy(source.join("harness/init.sh"), share.join("init")).unwrap();
    for (program, libraries) in
        [("kms", "libdrm"), ("scene-kms", "libdrm gbm egl gl"), ("scene-glx", "x11 gl")]
    {
        let flags = stdout(
            Command::new("pkg-config").args(["--cflags", "--libs", libraries]).output().unwrap(),
        );
        let mut compiler = Command::new("cc");
        compiler.args(["-O2", "-Wall", "-Wextra", "-Werror", "-o"]).arg(share.join(program));
        stdout(
            compiler
                .arg(source.join(format!("programs/{program}.c")))
                .args(flags.split_whitespace())
                .output()
                .unwrap(),
        );
    }
    share
});
