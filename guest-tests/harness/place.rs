//! Where a test runs `virtgpud run` or `start`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

use super::{IMAGE, SHARE};
use crate::support::{Picture, artifact, eventually, stdout, virtgpud};

/// A working folder and a temporary one, both with awkward names.
pub struct Place(TempDir);

impl Place {
    #[expect(clippy::new_without_default)]
    pub fn new() -> Self {
        std::sync::LazyLock::force(&IMAGE);
        let place = Self(tempfile::tempdir().unwrap());
        fs::create_dir(place.path("")).and_then(|()| fs::create_dir(place.temporary())).unwrap();
        place
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("it's a \"folder\", größer").join(name)
    }

    pub fn temporary(&self) -> PathBuf {
        self.0.path().join("t, é")
    }

    /// `options` are separated by spaces.
    pub fn virtgpud(&self, options: &str) -> Command {
        let mut command = virtgpud();
        command
            .current_dir(self.path(""))
            .env("TMPDIR", self.temporary())
            .args(options.split_whitespace());
        command
    }

    pub fn shell(&self, options: &str, script: &str) -> Command {
        let mut command = self.virtgpud(&format!("run --quiet {options} -- sh -c"));
        command.arg(script);
        command
    }

    pub fn picture(&self, name: &str) -> Picture {
        Picture::from_png(&fs::read(self.path(name)).unwrap()).checked(".png", |_| Ok(())).unwrap()
    }

    pub fn with_program(self, name: &str) -> Self {
        fs::copy(SHARE.join(name), self.path(name)).unwrap();
        self
    }

    pub fn has_processes(&self) -> bool {
        let ours = self.0.path().file_name().unwrap().to_str().unwrap();
        let mut lines = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|process| fs::read(process.ok()?.path().join("cmdline")).ok());
        lines.any(|line| String::from_utf8_lossy(&line).contains(ours))
    }

    pub fn assert_nothing_is_left(&self) {
        assert!(!self.has_processes());
        assert_eq!(self.temporary().read_dir().unwrap().count(), 0);
    }
}

/// A guest of `virtgpud start`, which is stopped when this is dropped.
pub struct Started {
    pub place: Place,
}

impl Started {
    /// `options` are separated by spaces.
    #[track_caller]
    pub fn new(options: &str) -> Self {
        Self::with_variables(options, &[])
    }

    /// The same, with more variables in the environment of the launcher and the backend.
    #[track_caller]
    pub fn with_variables(options: &str, variables: &[(&str, &Path)]) -> Self {
        let guest = Self { place: Place::new() };
        let words = format!("start --quiet --stop-with {} {options}", std::process::id());
        stdout(guest.command(&words).envs(variables.iter().copied()).output().unwrap());
        guest
    }

    /// A subcommand that is aimed at this guest. `words` are separated by spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.place.virtgpud(words);
        command.env("VIRTGPUD_CONTROL", "control");
        command
    }

    pub fn run(&self, words: &str) -> Output {
        self.command(words).output().unwrap()
    }

    /// What a subcommand prints. It must succeed.
    #[track_caller]
    pub fn ask(&self, words: &str) -> String {
        stdout(self.run(words))
    }

    /// `exec` of a shell script.
    pub fn script(&self, options: &str, script: &str) -> Command {
        let mut command = self.command(&format!("exec {options} -- sh -c"));
        command.arg(script);
        command
    }

    #[track_caller]
    pub fn exec(&self, script: &str) -> String {
        stdout(self.script("", script).output().unwrap())
    }

    #[track_caller]
    pub fn wait_for_screen(
        &self,
        options: &str,
        check: impl Fn(&Picture) -> Result<(), String>,
    ) -> Picture {
        eventually(|| match self.run(&format!("screenshot {options} -")) {
            Output { stdout, .. } if !stdout.is_empty() => {
                Picture::from_png(&stdout).checked(".png", &check)
            }
            Output { stderr, .. } => Err(String::from_utf8_lossy(&stderr).into()),
        })
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        if self.place.path("").exists() {
            let _ = fs::write(artifact(".console"), self.run("log").stdout);
            self.run("stop");
        }
    }
}
