//! Suites that others wrote, from Debian. Whatever a reference passes, we pass.
//!
//! `conformance/` has the commands. Each run leaves all of its verdicts in cargo's `tmp` folder.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::LazyLock;

use crate::harness::{Guest, HEADLESS, Setup, image, peers};
use crate::support::{Backend, artifact};

static IMAGE: LazyLock<PathBuf> = LazyLock::new(|| image(&["--package", "piglit,intel-gpu-tools"]));
const SETUP: Setup = Setup { image: &IMAGE, ..HEADLESS };

struct Suite {
    list: &'static str,
    /// Shell code to run before each line of the list.
    prefix: &'static str,
    /// What a test prints when it has passed.
    success: &'static str,
}

impl Suite {
    fn tests(&self) -> impl Iterator<Item = &str> {
        self.list.lines().filter(|line| !line.starts_with('#'))
    }

    /// A test that takes its guest down has failed, and the next gets a new one.
    fn run(&self, boot: impl Fn() -> Guest) -> Vec<Result<(), String>> {
        let mut kept = None;
        let run = |test| {
            let mut guest = kept.take().unwrap_or_else(&boot);
            guest.may_be_refused = true;
            let command = format!("{} timeout -k 5 100 {test} 2>&1 | tr -cd '\\n -~'", self.prefix);
            let output = catch_unwind(AssertUnwindSafe(|| {
                let output = guest.run(&command);
                kept = Some(guest);
                output
            }));
            let output = output.unwrap_or("the guest has died".into());
            if output.contains(self.success) { Ok(()) } else { Err(output) }
        };
        self.tests().map(run).collect()
    }

    fn compare(&self, reference: impl Fn() -> Guest + Send) {
        let boot = || Guest::launch(Setup { backend: "--renderer software", ..SETUP }).booted();
        let (ours, theirs) = std::thread::scope(|scope| {
            let name = format!("{}-reference", std::thread::current().name().unwrap());
            let thread = std::thread::Builder::new().name(name);
            let theirs = thread.spawn_scoped(scope, || self.run(reference)).unwrap();
            (self.run(boot), theirs.join().unwrap())
        });
        let verdicts: Vec<_> = self.tests().zip(ours.iter().zip(&theirs)).collect();
        std::fs::write(artifact(".txt"), format!("{verdicts:#?}")).unwrap();
        let [passed, expected] = [&ours, &theirs].map(|all| all.iter().flatten().count());
        println!("of {} tests, we pass {passed} and the reference {expected}", ours.len());
        assert!(expected * 2 > ours.len(), "the reference does not work");
        let ours_alone = verdicts.iter().filter(|(_, (ours, theirs))| ours.is_err() && theirs.is_ok());
        let ours_alone: Vec<_> = ours_alone.collect();
        assert!(ours_alone.is_empty(), "{ours_alone:#?}");
    }
}

#[test]
#[ignore = "long; run scripts/test conformance"]
fn piglit_beside_vhost_device_gpu() {
    let suite = Suite {
        list: include_str!("conformance/piglit.txt"),
        prefix: "cd /usr/lib/*/piglit; PATH=$PWD/bin:$PATH PIGLIT_SOURCE_DIR=$PWD PIGLIT_PLATFORM=gbm",
        success: r#"PIGLIT: {"result": "pass""#,
    };
    suite.compare(|| Guest::launch_beside(peers::vhost_device_gpu(), SETUP, None).booted());
}

#[test]
#[ignore = "long; run scripts/test conformance"]
fn igt_beside_qemus_own_device() {
    let suite = Suite {
        list: include_str!("conformance/igt.txt"),
        prefix: "PATH=/usr/libexec/igt-gpu-tools:$PATH IGT_FORCE_DRIVER=virtio_gpu",
        success: "SUCCESS (",
    };
    suite.compare(|| {
        // It only lends its folder.
        let idle = Backend::start("--renderer 2d");
        let setup = Setup { config: "../guest-tests/conformance/reference.cfg", ..SETUP };
        Guest::launch_beside(idle, setup, None).booted()
    });
}
