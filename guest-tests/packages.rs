//! The Debian package, on a fresh host: a container with systemd and no Rust.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::harness::{package, run};
use crate::support::{
    Browser, PASSWORD, Picture, Process, SOURCE, artifact, ensure, eventually, family, stdout,
};

/// It shares our network, for Debian's mirror.
struct Host {
    container: Process,
    root: TempDir,
}

impl Host {
    fn boot() -> Self {
        assert!(rustix::process::geteuid().is_root(), "a container needs root");
        let root = tempfile::tempdir_in("/var/tmp").unwrap();
        let mut bootstrap = Command::new("mmdebstrap");
        run(bootstrap
            .args(["--variant=apt", "--include=systemd-sysv,dbus,udev", "trixie"])
            .arg(root.path()));
        let deb = package("deb");
        fs::copy(&deb, root.path().join("root").join(deb.file_name().unwrap())).unwrap();
        let mut nspawn = Command::new("systemd-nspawn");
        nspawn
            .args(["--boot", "--register=no", "--keep-unit", "--timezone=off", "--directory"])
            .arg(root.path());
        nspawn.arg(
            "--system-call-filter=landlock_create_ruleset landlock_add_rule landlock_restrict_self",
        );
        nspawn.env("SYSTEMD_NSPAWN_UNIFIED_HIERARCHY", "1").stdin(Stdio::null());
        let container = Process::start(nspawn.stdout(File::create(artifact(".console")).unwrap()));
        let host = Self { container, root };
        eventually(|| {
            let state = host.shell("systemctl is-system-running --wait").output().unwrap();
            ensure(matches!(&state.stdout[..], b"running\n" | b"degraded\n"), || {
                format!("{state:?}")
            })
        });
        host
    }

    /// Root's, as after a login.
    fn shell(&self, script: &str) -> Command {
        let init = eventually(|| {
            family(self.container.0.id()).into_iter().find(is_init).ok_or("no init".into())
        });
        let mut command = Command::new("nsenter");
        command.args([
            "--all",
            "--target",
            &init.to_string(),
            "bash",
            "-ec",
            &format!("cd; {script}"),
        ]);
        command.env_clear().envs([
            ("HOME", "/root"),
            ("PATH", "/usr/sbin:/usr/bin"),
            ("DEBIAN_FRONTEND", "noninteractive"),
        ]);
        command
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        run(&mut self.shell(script))
    }
}

fn is_init(pid: &u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "systemd\n")
}

impl Drop for Host {
    fn drop(&mut self) {
        self.container.signal(Signal::TERM);
        let _ = self.container.0.wait();
    }
}

#[test]
#[ignore = "long; run scripts/test packages"]
fn the_manual_leads_from_a_fresh_host_to_three_vms_behind_a_login() {
    let host = Host::boot();
    let manual = fs::read_to_string(format!("{SOURCE}/docs/gateway.md")).unwrap();
    let commands = manual.split("```").nth(1).unwrap().strip_prefix("sh\n").unwrap();
    // apt would take the password for its own input.
    let password = format!("virtgpud() {{ command virtgpud \"$@\" <<<'{PASSWORD}'; }}");
    let output = stdout(
        host.shell(&format!("{password}\n{commands}")).stderr(Stdio::inherit()).output().unwrap(),
    );
    assert_eq!(
        output.lines().rev().take(3).filter(|row| row.contains(" running ")).count(),
        3,
        "{output}"
    );

    let mut browser = Browser::start();
    browser.log_in("https://127.0.0.1:8443/", "alice");
    browser.wait_for_element(".machine:nth-child(3) img");
    browser.save_page("list");
    browser.click("[title=two]>a");
    browser.wait_for_element("body.connected");
    browser.paste_by_typing("touch typed; printf '\\033[41m\\033[2J'\n");
    let is_red = |pixel: &&u32| *pixel >> 16 > 0x80 && *pixel & 0xffff == 0;
    let turns_red = |browser: &mut Browser| {
        eventually(|| {
            browser.canvas().checked(".png", |it| {
                ensure(it.pixels.iter().filter(is_red).count() > 10_000, || "it is not red".into())
            })
        });
    };
    turns_red(&mut browser);
    host.run("virtgpud exec --name two --workdir . -- test -e typed; virtgpud stop --name one; virtgpud stop --name three");

    // An upgrade keeps the VMs, the users and their logins.
    host.run("apt install -y --reinstall ./virtgpud_*.deb; systemctl reload virtgpud-gateway");
    browser = browser.visit("https://127.0.0.1:8443/m/two/");
    turns_red(&mut browser);
    assert!(!host.run("journalctl -u virtgpud-gateway").contains("WARN"));

    // An address that cannot be had at first, as one that the network has yet to bring up.
    host.run("systemctl stop virtgpud-gateway");
    let occupant = std::net::TcpListener::bind("127.0.0.1:8443").unwrap();
    host.run("systemctl start --no-block virtgpud-gateway");
    eventually(|| {
        let restarts = host.run("systemctl show --value -p NRestarts virtgpud-gateway");
        ensure(restarts.trim().parse::<u32>().unwrap() > 6, || {
            format!("it has tried {restarts} times")
        })
    });
    drop(occupant);
    host.run("until systemctl is-active virtgpud-gateway; do sleep 1; done");

    host.run("systemctl start virtgpud@office");
    browser.go_to("https://127.0.0.1:8443/");
    browser.wait_for_element("[title=office][data-state=waiting]");

    // The service for a libvirt domain over vfio-user.
    host.run(
        "install -D -m 644 -t /etc/systemd/system/virtgpud@desktop.service.d /usr/share/doc/virtgpud/qemu-configs/libvirt-vfio-user.conf
         systemctl enable --now virtgpud@desktop
         cd /run/virtgpud/desktop
         virtgpud status --control control.sock
         test \"$(stat -c %G:%a {gpu,qmp,agent,keyboard,tablet,sound}.sock | sort -u)\" = kvm:660",
    );

    host.run("virtgpud stop --name two; test -z $(command -v cargo); mkdir project; cd project; virtgpud run --screenshot cube.png -- kmscube -c 10");
    let cube =
        Picture::from_png(&fs::read(host.root.path().join("root/project/cube.png")).unwrap());
    assert!(cube.checked("-cube.png", |_| Ok(())).unwrap().count_colours() > 1000);
    host.run("virtgpud selftest; apt purge -y virtgpud; test ! -e /var/lib/virtgpud-gateway; ! systemctl is-active virtgpud-gateway");
}

/// Its package is only for the release that has built it, so it is unpacked here.
#[test]
#[ignore = "long; run scripts/test packages"]
fn the_packaged_program_finds_the_packaged_encoder() {
    let root = tempfile::tempdir().unwrap();
    let main = package("deb");
    let name = main.file_name().unwrap().to_str().unwrap().replacen('_', "-encoder_", 1);
    let encoder = main.with_file_name(name);
    let needs = |deb| run(Command::new("dpkg-deb").arg("--field").arg(deb).arg("Depends"));
    assert!(needs(&encoder).contains("libavcodec") && !needs(&main).contains("libav"));
    for deb in [&main, &encoder] {
        run(Command::new("dpkg-deb").arg("--extract").arg(deb).arg(root.path()));
    }
    let doctor = Command::new(root.path().join("usr/bin/virtgpud")).arg("doctor").output().unwrap();
    let findings = String::from_utf8(doctor.stdout).unwrap();
    assert!(
        findings.lines().any(|line| line.split_whitespace().eq(["ok", "encoder", "x264"])),
        "{findings}"
    );
}
