//! Suites that others wrote, from Debian. We pass whatever a reference does, but for named exceptions.
//!
//! `conformance/` has the commands. Each run leaves all of its verdicts in cargo's `tmp` folder.

mod file_system;
mod moves;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::LazyLock;

use crate::harness::{Guest, HEADLESS, Setup, VFIO_USER, image, peers};
use crate::support::{Backend, artifact};

pub static IMAGE: LazyLock<PathBuf> =
    LazyLock::new(|| image(&["--package", "piglit,intel-gpu-tools,libpci3"]));

/// The image has piglit, and the libraries of IGT, whose tests are in `/mnt`.
fn boot(backend: Backend, config: &str) -> Guest {
    let igt = peers::path("igt");
    let qemu = format!(
        "-virtfs local,path={},mount_tag=igt,security_model=none,readonly=on",
        igt.display()
    );
    let setup = Setup { image: &IMAGE, config, qemu: &qemu, ..HEADLESS };
    let mut guest = Guest::launch_beside(backend, setup).booted();
    guest.run("mount -t 9p -o trans=virtio,msize=512000,ro,cache=loose igt /mnt");
    guest.may_be_refused = true;
    guest
}

fn boot_ours() -> Guest {
    boot(Backend::start("--renderer software"), HEADLESS.config)
}

pub struct Suite<'a> {
    list: &'static str,
    /// Shell code to put before each line of the list.
    prefix: &'a str,
    /// The same for after it.
    suffix: &'static str,
    /// What a test prints when it has passed.
    success: &'static str,
    /// Tests that the reference passes and we do not.
    exceptions: &'static [&'static str],
}

fn tests_in(list: &str) -> impl Iterator<Item = &str> {
    list.lines().filter(|line| !line.starts_with('#'))
}

impl Suite<'_> {
    pub fn tests(&self) -> impl Iterator<Item = &'static str> + use<> {
        tests_in(self.list)
    }

    /// The shell code that runs a test, with these further variables in its environment.
    pub fn command(&self, test: &str, variables: &str) -> String {
        let Self { prefix, suffix, .. } = self;
        format!(
            "({prefix} timeout -k 5 100 env {variables} {test} {suffix}) 2>&1 | tr -cd '\\n -~'"
        )
    }

    /// A test that takes its guest down has failed, and the next gets a new one. So has one whose commands
    /// our checks refuse.
    fn run(&self, boot: impl Fn() -> Guest) -> Vec<Result<(), String>> {
        let mut kept = None;
        let run = |test| {
            let mut guest = kept.take().unwrap_or_else(&boot);
            let command = self.command(test, "");
            let output = catch_unwind(AssertUnwindSafe(|| {
                let logged = guest.backend.log().len();
                let output = guest.run(&command);
                let log = guest.backend.log().split_off(logged);
                kept = Some(guest);
                if log.contains("its stream has a faulty") { log } else { output }
            }));
            let output = output.unwrap_or("the guest has died".into());
            if output.contains(self.success) { Ok(()) } else { Err(output) }
        };
        self.tests().map(run).collect()
    }

    fn compare(&self, ours: impl Fn() -> Guest, reference: impl Fn() -> Guest + Send) {
        let (ours, theirs) = std::thread::scope(|scope| {
            let name = format!("{}-reference", std::thread::current().name().unwrap());
            let thread = std::thread::Builder::new().name(name);
            let theirs = thread.spawn_scoped(scope, || self.run(reference)).unwrap();
            (self.run(ours), theirs.join().unwrap())
        });
        let verdicts: Vec<_> = self.tests().zip(ours.iter().zip(&theirs)).collect();
        std::fs::write(artifact(".txt"), format!("{verdicts:#?}")).unwrap();
        let [passed, expected] = [&ours, &theirs].map(|all| all.iter().flatten().count());
        println!("of {} tests, we pass {passed} and the reference {expected}", ours.len());
        assert!(expected * 2 > ours.len(), "the reference does not work");
        let ours_alone =
            verdicts.iter().filter(|(_, (ours, theirs))| ours.is_err() && theirs.is_ok());
        let ours_alone: Vec<_> =
            ours_alone.filter(|(test, _)| !self.exceptions.contains(test)).collect();
        assert!(ours_alone.is_empty(), "{ours_alone:#?}");
    }
}

pub const PIGLIT: Suite = Suite {
    list: include_str!("conformance/piglit.txt"),
    prefix: "cd /usr/lib/*/piglit; PATH=$PWD/bin:$PATH PIGLIT_SOURCE_DIR=$PWD PIGLIT_PLATFORM=gbm",
    suffix: "-auto",
    success: r#"PIGLIT: {"result": "pass""#,
    exceptions: &[],
};

#[test]
#[ignore = "long; run scripts/test conformance"]
fn piglits_buffer_storage_beside_the_guests_llvmpipe() {
    let boot_with = |variable: &str| {
        let mut guest =
            Guest::launch(Setup { backend: "--renderer software", image: &IMAGE, ..VFIO_USER })
                .booted();
        guest.send(&format!("export {variable}"));
        guest
    };
    // The tests for GLES probe a pixel whose middle lies on a triangle's edge. In a window, which is
    // upside down, a driver may leave that out.
    let prefix = &format!("{} PIGLIT_PLATFORM=surfaceless_egl", PIGLIT.prefix);
    let list = include_str!("conformance/buffer-storage.txt");
    let suite = Suite { list, prefix, suffix: "-auto -fbo", ..PIGLIT };
    suite.compare(|| boot_with("LIBGL_ALWAYS_SOFTWARE=0"), || boot_with("LIBGL_ALWAYS_SOFTWARE=1"));
}

#[test]
#[ignore = "long; run scripts/test conformance"]
fn piglit_beside_vhost_device_gpu() {
    let suite = Suite {
        // virglrenderer lists both as failing on desktop OpenGL. The reference runs it on GLES.
        exceptions: &[
            "arb_point_sprite-mipmap",
            "arb_blend_func_extended-fbo-extended-blend-pattern_gles2",
        ],
        ..PIGLIT
    };
    suite.compare(boot_ours, || boot(peers::vhost_device_gpu(), HEADLESS.config));
}

#[test]
#[ignore = "long; run scripts/test conformance"]
fn igt_beside_qemus_own_device() {
    let suite = Suite {
        list: include_str!("conformance/igt.txt"),
        prefix: "cd /mnt/usr; PATH=$PWD/libexec/igt-gpu-tools:$PATH LD_LIBRARY_PATH=$PWD/lib/x86_64-linux-gnu \
            IGT_DATA_PATH=$PWD/share/igt-gpu-tools IGT_FORCE_DRIVER=virtio_gpu",
        suffix: "&& echo PASSED",
        success: "PASSED",
        exceptions: &[],
    };
    // This backend only lends its folder.
    let config = "../guest-tests/conformance/reference.cfg";
    suite.compare(boot_ours, || boot(Backend::start("--renderer 2d"), config));
}
