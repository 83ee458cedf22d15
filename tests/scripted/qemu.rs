//! `virtgpud qemu`, without a guest.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{Backend, eventually, stderr, stdout, virtgpud};

fn qemu(arguments: &str) -> Command {
    let mut command = virtgpud();
    command.arg("qemu").args(arguments.split(' '));
    command
}

#[test]
fn print_shows_what_is_added() {
    for (arguments, wanted, unwanted) in [
        ("--", "-object memory-backend-memfd,id=virtgpud-ram,share=on,size=2G", "usb-tablet"),
        ("--", "-vga none -display none -m 2G ", "memory-backend-file"),
        ("-- -m 512", "share=on,size=512M ", "-m 2G"),
        (
            "-- --m slots=2,size=3G,maxmem=8G -display gtk,gl=on",
            "share=on,size=3G ",
            "-display none",
        ),
        (
            "-- -object memory-backend-memfd,id=m,size=1G -M q35,memory-backend=m",
            "vhost-user-input-pci",
            "virtgpud-ram",
        ),
        ("-- -m 1G -m slots=2,maxmem=4G", "share=on,size=1G ", "-m 2G"),
        ("-- -m slots=2,maxmem=4G", "-m 2G ", "size=slots"),
        ("-- -m 1G --m size=3G -S disk.img -name -m", "share=on,size=3G ", "-m 2G"),
        ("-- -machine memory.size=1G", "share=on,size=1G ", "-m 2G"),
        ("-- -append -vnc -name a,,memory-backend=m -vga std -vga none", "virtgpud-ram", "usb-kbd"),
        ("-- -display gtk -display none", "-display none", "none -display none"),
        (r#"-- -display {"type":"sdl","gl":"on"}"#, "-monitor vc", "-display none"),
        ("--qmp-input -- -M q35 -machine i8042=off", "usb-kbd", "vhost-user-input-pci"),
        ("--qmp-input -- -name it's", r"-name 'it'\''s'", "vhost-user-input-pci"),
        (
            "--gpu-device vhost-user-gpu --resolution 800x600 --resolution 640x480 --",
            "max_outputs=2",
            "max_outputs=1",
        ),
        ("--gpu-device vhost-user-gpu --", "vhost-user-vga", "com.redhat.spice.0"),
        ("--gpu-device vhost-user-gpu -- -device VGA", "vhost-user-gpu-pci", "vhost-user-vga"),
        ("--gpu-device vhost-user-gpu -- -M virt", "vhost-user-gpu-pci", "vhost-user-vga"),
        ("--desktop --", "--agent-socket=agent.sock", "test-device"),
        ("-- -nographic", "-serial mon:stdio", "-monitor"),
        ("-- -nographic -serial null", "-monitor stdio", "mon:stdio"),
        ("-- -nographic -serial mon:pty", "-qmp chardev", "stdio"),
        ("-- -nographic -nodefaults", "-qmp chardev", "stdio"),
        ("-- -M q35", "-global ICH9-LPC.disable_s3=1 -smbios type=11,", "PIIX4"),
        ("-- -global PIIX4_PM.disable_s3=0", "disable_s3=0", "disable_s3=1"),
        (
            "--exact-mode --vnc :5905 --",
            "virtgpud serve --no-config --exact-mode --vnc=127.0.0.1:5905 ",
            "--renderer",
        ),
    ] {
        let printed = stdout(qemu(&format!("--print {arguments}")).output().unwrap());
        assert!(printed.contains(wanted) && !printed.contains(unwanted), "{arguments}: {printed}");
    }
}

#[test]
fn conflicting_arguments_are_explained() {
    for (arguments, words) in [
        ("-vnc :1", "give `--vnc 127.0.0.1:5900`"),
        ("-display vnc=:1", "VNC server refuses"),
        ("-display gtk", "-display gtk,gl=on"),
        ("-spice port=5930", "without gl=on"),
        (r#"--display {"type":"gtk"}"#, "-display gtk,gl=on"),
        ("-object memory-backend-ram,id=d,size=1G -device pc-dimm,memdev=d", "the memory `d`"),
        ("-object memory-backend-memfd,id=d,noshare -device virtio-mem-pci,memdev=d", "`d`"),
        (
            r#"-object {"qom-type":"memory-backend-memfd","id":"j","share":false} -M memory-backend=j"#,
            "the memory `j`",
        ),
        ("-vga std", "leave it out"),
        ("-daemonize", "in the background"),
        (
            "-object memory-backend-ram,id=m,size=1G -numa node,memdev=m",
            "cannot map the memory `m`",
        ),
        ("-object memory-backend-file,id=m,mem-path=/x -machine memory-backend=m", "share=on"),
    ] {
        let complaint = stderr(qemu(&format!("--print -- {arguments}")).output().unwrap(), 2);
        assert!(complaint.contains(words), "{arguments}: {complaint}");
    }
    assert!(
        stderr(qemu("--renderer 2d -- -no-such-option").output().unwrap(), 1)
            .contains("invalid option")
    );
    assert!(
        stderr(qemu("--renderer 2d --qemu no-such-qemu").output().unwrap(), 1)
            .contains("no-such-qemu is missing")
    );
}

#[test]
fn a_second_card_is_warned_about_and_may_have_its_own_vnc_server() {
    for card in ["virtio-vga,id=card", "driver=VGA,id=card", r#"{"driver":"qxl","id":"card"}"#] {
        let arguments = format!("--print -- -device {card} -vnc unix:vnc,display=card");
        let warning = stderr(qemu(&arguments).output().unwrap(), 0);
        assert!(warning.contains("is a second graphics card"), "{card}: {warning}");
    }
    assert_eq!(stderr(qemu("--print -- -device ramfb").output().unwrap(), 0), "");
}

#[test]
fn a_config_file_of_qemu_counts_too() {
    let folder = tempfile::tempdir().unwrap();
    let text =
        "[memory]\n  size = \"768\"\n#  size = \"1\"\n[device \"card\"]\n  driver = \"VGA\"\n";
    fs::write(folder.path().join("vm.cfg"), text).unwrap();
    let output = qemu("--print -- -readconfig vm.cfg").current_dir(folder.path()).output().unwrap();
    assert!(stderr(output.clone(), 0).contains("second graphics card"));
    assert!(stdout(output).contains("share=on,size=768M "));
}

#[test]
fn our_config_file_decides_qemus_devices_as_flags_do() {
    let folder = tempfile::tempdir().unwrap();
    let print = |arguments: &str| {
        qemu(&format!("--print {arguments}")).current_dir(folder.path()).output().unwrap()
    };
    for (text, flags, words) in [
        ("heads = 2", "--heads 2", "max_outputs=2"),
        ("resolution = ['800x600', '640x480']", "--resolution 800x600 --resolution 640x480", "=2"),
        ("vulkan = true", "--vulkan", "leave out one of them"),
        ("control = 'mine'", "--control mine", "--control=mine"),
        ("socket-path = 'unused'\nqmp-input = 'unused'", "--heads 1", "--socket-path=gpu.sock"),
    ] {
        fs::write(folder.path().join("vm.toml"), text).unwrap();
        let from_file = print("--gpu-device vhost-user-gpu --config vm.toml");
        assert_eq!(from_file, print(&format!("--gpu-device vhost-user-gpu {flags}")), "{text}");
        let printed = String::from_utf8([from_file.stdout, from_file.stderr].concat()).unwrap();
        assert!(printed.contains(words), "{text}: {printed}");
    }
}

#[test]
fn a_variable_or_a_flag_names_the_qemu() {
    let run = |arguments: &str| {
        let mut command = virtgpud();
        command.env("VIRTGPUD_QEMU", "true").args(arguments.split(' ')).output().unwrap()
    };
    assert!(stdout(run("qemu --print")).contains(" &\ntrue -vga none"));
    assert!(stdout(run("qemu --print --qemu false")).contains(" &\nfalse -vga none"));
    let findings = String::from_utf8(run("doctor --qemu no-such-qemu").stdout).unwrap();
    assert!(findings.starts_with("FAIL  QEMU         no-such-qemu is missing"), "{findings}");
}

/// Writes a script that answers as a QEMU of the release in `VERSION`, and returns its path.
fn qemu_with_every_device(folder: &Path) -> PathBuf {
    let program = folder.join("qemu");
    let script = "#!/bin/sh\n[ $1 = --version ] && exec echo QEMU emulator version $VERSION\n\
                  echo 'name \"vhost-user-test-device-pci\"'; echo 'name \"vfio-user-pci\"'\n";
    fs::write(&program, script).unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    program
}

#[test]
fn what_vfio_user_would_break_keeps_working_or_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let program = qemu_with_every_device(folder.path());
    for (arguments, loss) in [
        ("-device virtio-balloon-pci", "the balloon gives no memory back"),
        (r#"-device {"driver":"virtio-mem-pci"}"#, "the memory of virtio-mem"),
        ("-M q35 -device intel-iommu", "its IOMMU"),
        ("-M virt,iommu=smmuv3", "its IOMMU"),
    ] {
        for (option, driver) in [("--virgl", "-device vhost-user-"), ("--vulkan", "vfio-user-pci")]
        {
            let mut command = qemu(&format!("--print {option} -- {arguments}"));
            let output =
                command.env("VIRTGPUD_QEMU", &program).env("VERSION", "10.1.0").output().unwrap();
            assert!(stderr(output.clone(), 0).contains(loss), "{output:?}");
            let printed = stdout(output);
            assert!(
                printed.contains(driver) && printed.contains("vfio") == (option == "--vulkan"),
                "{printed}"
            );
        }
    }
}

#[test]
fn the_devices_suit_the_version_the_options_and_the_firmware() {
    let folder = tempfile::tempdir().unwrap();
    let program = qemu_with_every_device(folder.path());
    let print = |version, option| {
        let mut command = qemu(&format!("--print {option} --qemu"));
        command.arg(&program).env("VERSION", version).output().unwrap()
    };
    for version in ["10.1.0", "11.0.3", "11.1.0"] {
        for option in ["--virgl", "--vulkan", "--desktop", "--desktop --vulkan"] {
            assert!(stdout(print(version, option)).contains("vfio-user-pci"), "{version} {option}");
        }
        assert!(stdout(print(version, "--gpu-device generic")).contains("test-device"));
    }
    assert!(
        stderr(print("11.0.3", "--gpu-device generic --vulkan"), 1).contains("needs QEMU 11.1")
    );
    assert!(
        stderr(print("11.1.0", "--gpu-device generic"), 0).contains("Xorg starts only as root")
    );
    assert!(stdout(print("11.1.0", "--virgl")).contains("-smp 1,maxcpus=2"));
    let without_vfio_user = fs::read_to_string(&program).unwrap().replace("vfio-user-pci", "other");
    let old_program = folder.path().join("old");
    fs::copy(&program, &old_program)
        .and_then(|_| fs::write(&old_program, without_vfio_user))
        .unwrap();
    let mut old = qemu("--print --desktop --qemu");
    let printed = stdout(old.arg(old_program).env("VERSION", "9.1.0").output().unwrap());
    assert!(printed.contains("reconnect=1,"), "{printed}");

    for (arguments, card) in [
        ("-S", "isa-vga"),
        ("-bios /usr/share/seabios/bios-256k.bin", "isa-vga"),
        ("-bios /usr/share/bios/OVMF.fd", "ramfb"),
        ("-drive if=pflash,file=code.fd", "ramfb"),
        ("-M q35,pflash0=code", "ramfb"),
        ("-M pc-q35-9.0,smm=on", "ramfb"),
        ("-device vfio-pci,host=01:00.0", "ramfb"),
    ] {
        let mut command = qemu("--print --gpu-device vfio-user --qemu");
        let printed =
            stdout(command.arg(&program).arg("--").args(arguments.split(' ')).output().unwrap());
        assert!(
            printed.contains(&format!("-device {card} ")) && printed.contains("--vga-class"),
            "{printed}"
        );
    }
}

/// A launcher whose QEMU has started.
fn launch(arguments: &str) -> Backend {
    let options = "--renderer 2d --control control.sock";
    let mut launcher = Backend::spawn(
        &mut qemu(&format!("{options} {arguments} -nodefaults -qmp unix:qmp,server,nowait")),
        tempfile::tempdir().unwrap(),
    );
    let mut qmp = eventually(|| {
        assert!(launcher.process.is_running(), "QEMU has not started");
        UnixStream::connect(launcher.path("qmp")).map_err(|it| it.to_string())
    });
    qmp.write_all(br#"{"execute":"qmp_capabilities"}"#).unwrap();
    assert!(BufReader::new(qmp).lines().nth(1).unwrap().unwrap().contains("return"));
    launcher
}

/// A launcher that is killed can ask its QEMU to end only once, which is not always enough.
/// So soon after its start, QEMU 10.0 may also crash on its way out, at the backend's first QMP command.
fn stop(mut launcher: Backend) -> Option<i32> {
    launcher.process.signal(Signal::TERM);
    launcher.process.wait().code()
}

#[test]
fn the_boot_screen_and_the_desktop_move_no_pci_address() {
    let addresses = |options: &str, card: &str| {
        let own = r#"-device virtio-rng-pci -device {"driver":"virtio-balloon-pci"}"#;
        let launcher =
            launch(&format!("{options} -- -S {own}{card} -qmp unix:second,server,nowait"));
        let mut qmp = UnixStream::connect(launcher.path("second")).unwrap();
        qmp.write_all(br#"{"execute":"qmp_capabilities"}{"execute":"query-pci"}"#).unwrap();
        let answer: Value =
            serde_json::from_str(&BufReader::new(qmp).lines().nth(2).unwrap().unwrap()).unwrap();
        stop(launcher);
        let devices = answer["return"][0]["devices"].as_array().unwrap().iter();
        devices.map(|it| (it["slot"].clone(), it["id"]["device"].clone())).collect::<Vec<_>>()
    };
    // A ramfb of the user's own takes no address, and has the launcher add no card.
    let plain = addresses("--no-window", " -device ramfb");
    assert_eq!(addresses("--no-window", ""), plain);
    assert_eq!(addresses("--desktop", "").split_last_chunk::<5>().unwrap().0, plain);
}

#[test]
fn qemu_starts_without_a_complaint() {
    let launcher = launch("--desktop -- -m 256 -m slots=2,maxmem=1G");
    assert_eq!(launcher.log(), "virtgpud: the control socket is control.sock\n");
    stop(launcher);
}

#[test]
fn one_signal_ends_a_qemu_that_needs_two() {
    let script = r#"#!/bin/sh
        case "$*" in *stubborn*) ;; *) exec qemu-system-x86_64 "$@" ;; esac
        trap 'trap "exit 7" TERM' TERM
        echo listening >&2
        while :; do sleep 0.1; done"#;
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("qemu");
    fs::write(&program, script).unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = qemu("--renderer 2d --qemu ./qemu -- -name stubborn");
    assert_eq!(stop(Backend::spawn(&mut command, folder).ready("listening")), Some(7));
}

#[test]
fn a_signal_ends_qemu_after_the_backend_has_died() {
    // QEMU 10.0 aborts when it loses a virtio-input device that the guest has not started.
    let launcher = launch("--qmp-input -- -S");
    let id = launcher.process.0.id();
    let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
    let backend = children.split(' ').next().unwrap().parse().unwrap();
    kill_process(Pid::from_raw(backend).unwrap(), Signal::KILL).unwrap();
    assert_eq!(stop(launcher.ready("the VM has no display")), Some(1));
}

#[test]
fn lines_that_plain_qemu_takes_are_taken() {
    let device =
        |slot| format!(r#"-device {{"driver":"virtio-rng-pci","bus":"pcie.0","addr":"0x{slot}"}}"#);
    let fixed = format!("-M q35 {}", (1..=5).map(device).collect::<Vec<_>>().join(" "));
    for (options, arguments) in [
        ("--no-window", "-m 1.8G"),
        ("--no-window", "-m size=100001k"),
        ("--desktop", &fixed),
        ("--qmp-input", &fixed),
    ] {
        let launcher = launch(&format!("{options} -- -S {arguments}"));
        assert_eq!(launcher.log(), "virtgpud: the control socket is control.sock\n", "{arguments}");
        stop(launcher);
    }
}
