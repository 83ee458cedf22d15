//! What the self-test has found, as text and as JSON.

use std::fmt;

use serde::Serialize;

/// The whole self-test's result. Its fields are those of `virtgpud selftest --json`.
#[derive(Serialize)]
pub struct Report {
    version: &'static str,
    kernel: String,
    architecture: &'static str,
    /// No check has failed on any renderer.
    pub passed: bool,
    renderers: Vec<Renderer>,
}

/// The results for one GPU, or for the software renderer.
#[derive(Serialize)]
pub struct Renderer {
    /// `software`, or a GPU as `virtgpud gpus` names it.
    id: String,
    /// The GPU's kernel driver.
    driver: Option<String>,
    /// The renderer's name in OpenGL.
    pub opengl: Option<String>,
    /// The renderer's name in Vulkan.
    pub vulkan: Option<String>,
    pub checks: Vec<Check>,
    /// The backend's warnings, if a check has failed.
    pub log: String,
}

/// The result of one check on one renderer.
#[derive(Serialize)]
pub struct Check {
    name: String,
    pub outcome: Outcome,
    /// What works, what went wrong, or why the check was skipped.
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frames_per_second: Option<u32>,
}

/// How a check has ended.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Passed,
    Failed,
    Skipped,
}

impl Report {
    pub(crate) fn new(renderers: Vec<Renderer>) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION"),
            kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
            architecture: std::env::consts::ARCH,
            passed: !renderers.iter().any(Renderer::has_failed),
            renderers,
        }
    }

    /// The text report's last line, which counts the outcomes.
    pub fn summary(&self) -> String {
        let Self { version, kernel, architecture, renderers, .. } = self;
        let checks = || renderers.iter().flat_map(|renderer| &renderer.checks);
        let count = |outcome| checks().filter(|check| check.outcome == outcome).count();
        let [passed, failed, skipped] =
            [Outcome::Passed, Outcome::Failed, Outcome::Skipped].map(count);
        format!(
            "virtgpud {version} on Linux {kernel}, {architecture}: {passed} passed, {failed} failed, {skipped} skipped\n"
        )
    }
}

impl Renderer {
    pub fn new(id: &str, driver: Option<String>) -> Self {
        Self {
            id: id.into(),
            driver,
            opengl: None,
            vulkan: None,
            checks: Vec::new(),
            log: String::new(),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.checks.iter().any(|check| check.outcome == Outcome::Failed)
    }
}

impl Check {
    pub fn new(name: &str, outcome: Outcome, detail: String) -> Self {
        Self { name: name.into(), outcome, detail, frames_per_second: None }
    }
}

impl fmt::Display for Renderer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let names = [Some(&self.id), self.driver.as_ref(), self.opengl.as_ref()];
        let names: Vec<_> = names.into_iter().flatten().map(String::as_str).collect();
        writeln!(out, "{}", names.join("  "))?;
        for Check { name, outcome, detail, .. } in &self.checks {
            let mark = match outcome {
                Outcome::Passed => "pass",
                Outcome::Failed => "FAIL",
                Outcome::Skipped => "skip",
            };
            writeln!(out, "  {mark}  {name:12} {detail}")?;
        }
        for line in self.log.lines() {
            writeln!(out, "  log   {line}")?;
        }
        writeln!(out)
    }
}
