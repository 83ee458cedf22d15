//! `virtgpud run` and `virtgpud qemu`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::harness::{NEW_QEMU, Place, SHARE};
use crate::scene::frame_number;
use crate::support::{self, Picture, Process, SOURCE, Video, stderr, stdout, virtgpud, wait_until};

fn assert_shows_cube(picture: &Picture) {
    let middle = picture.crop([picture.width / 2 - 100, picture.height / 2 - 100, 200, 200]);
    assert_eq!(picture.at(5, 5), 0x808080, "kmscube's background");
    assert!(middle.count(0x808080) < 100 && middle.count_colours() > 1000);
}

#[test]
fn arguments_streams_files_and_the_status_pass_through() {
    let place = Place::new();
    let script = r#"printf '[%s]' "$@" "$ODD" "$PASSED" "$PWD" >/dev/stderr; cat >'out, é'; seq 200000; sleep 999 & exit 42"#;
    let mut command = place.shell("--stdin --env PASSED --env ODD=a'b$c", script);
    command.env("PASSED", "two\nlines").args([
        "sh",
        "a b",
        "",
        "it's \"x\"",
        "a,b",
        "größe €",
        "$(id) *",
        "--print-capabilities",
    ]);
    let mut child = command
        .arg(OsStr::from_bytes(b"\xff"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(b"from stdin\0").unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(
        output.stdout
            == (1..=200_000).map(|number| format!("{number}\n")).collect::<String>().as_bytes()
    );
    let folder = place.path("").components().as_path().display().to_string();
    let expected = format!(
        "[a b][][it's \"x\"][a,b][größe €][$(id) *][--print-capabilities][\u{fffd}][a'b$c][two\nlines][{folder}]"
    );
    assert_eq!(stderr(output, 42), expected);
    assert_eq!(fs::read(place.path("out, é")).unwrap(), b"from stdin\0");
    place.assert_nothing_is_left();
}

#[test]
fn the_guest_gets_the_keyboard_layout() {
    const TEXT: &str = "L'œuf à Noël coûte 12 €.\n";
    let place = Place::new();
    let mut x11 = place.shell("--desktop x11 --keyboard-layout RU(Phonetic)", "setxkbmap -print");
    assert!(stdout(x11.output().unwrap()).contains("pc+ru(phonetic)+"));

    let script = r#"printf '#!/bin/sh\nprintf "\033[48;5;196m    "; head -n 1 >typed' >/tmp/shell
                    chmod +x /tmp/shell; weston-terminal --shell=/tmp/shell"#;
    let options =
        "--desktop wayland --keyboard-layout fr(bepo) --type-delay 50ms --control control";
    let mut run = Process::start(&mut place.shell(options, script));
    wait_until("the terminal is open", || {
        let png = place.virtgpud("screenshot --control control -").output().unwrap().stdout;
        !png.is_empty() && Picture::from_png(&png).count(0xd50000) > 0
    });
    stdout(place.virtgpud("type --control control").arg(TEXT).output().unwrap());
    assert!(run.wait().success());
    // weston-terminal puts a NUL after each character outside ASCII.
    assert_eq!(fs::read_to_string(place.path("typed")).unwrap().replace('\0', ""), TEXT);
}

#[test]
#[ignore = "long; run scripts/test long"]
fn the_same_scene_gives_identical_pixels_in_ten_runs() {
    let place = Place::new();
    let run = |number| {
        assert!(
            stdout(
                place
                    .virtgpud(&format!("run --screenshot {number}.png -- kmscube -c 20"))
                    .output()
                    .unwrap()
            )
            .contains("virgl")
        );
        Picture::from_png(&fs::read(place.path(&format!("{number}.png"))).unwrap())
    };
    let first = run(0);
    assert_shows_cube(&place.picture("0.png"));
    (1..10).for_each(|number| assert_eq!(run(number).equals(&first), Ok(()), "run {number}"));
}

#[test]
#[ignore = "long; run scripts/test long"]
fn the_commands_of_the_documented_ci_job_work() {
    let (place, page) = (Place::new(), fs::read_to_string(format!("{SOURCE}/docs/ci.md")).unwrap());
    let steps = page
        .split("# The steps from here on are what the tests run.")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let scripts: Vec<_> = steps
        .split("run: |\n")
        .skip(1)
        .map(|step| step.split("      - ").next().unwrap())
        .collect();
    assert_eq!(scripts.len(), 3);
    let binaries = PathBuf::from(virtgpud().get_program()).parent().unwrap().display().to_string();
    for script in scripts {
        let mut bash = Command::new("bash");
        stdout(
            bash.current_dir(place.path(""))
                .env("PATH", format!("{binaries}:/usr/bin:/bin"))
                .args(["-ec", script])
                .output()
                .unwrap(),
        );
    }
    let cube = place.picture("cube.png");
    assert_shows_cube(&cube);
    let video = Video::read(&place.path("cube.mp4"));
    assert!(video.frames.iter().any(|(_, frame)| frame.psnr(&cube) > 25.0));
    assert_eq!(fs::read_to_string(place.path("answer")).unwrap(), "hello\n");
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn every_frame_of_a_host_program_is_saved() {
    let place = Place::new();
    let script = format!(
        "grep PRETTY /etc/os-release; touch /usr/bin/virtgpud-intruder; '{}/scene-kms' & until [ -e frames/000030.png ]; do sleep 0.1; done",
        SHARE.display()
    );
    let output = stdout(
        place.shell("--host-root --resolution 640x400 --frames frames", &script).output().unwrap(),
    );
    assert!(
        fs::read_to_string("/etc/os-release").unwrap().contains(output.lines().next().unwrap())
            && output.contains("GL_RENDERER: virgl")
    );
    assert!(!PathBuf::from("/usr/bin/virtgpud-intruder").exists());
    for number in 0..30 {
        assert_eq!(
            frame_number(&place.picture(&format!("frames/{:06}.png", number + 1))),
            Ok(number)
        );
    }
}

#[test]
#[ignore = "long; run scripts/test long"]
fn the_screenshot_outlives_the_commands_window_on_both_desktops() {
    let place = Place::new().with_program("scene-glx");
    let until_drawn = "until [ -e frames/000012.png ]; do sleep 0.1; done; kill $!; wait; sleep 1";
    stdout(
        place
            .shell(
                "--desktop x11 --screenshot x11.png --frames frames",
                &format!("./scene-glx & {until_drawn}"),
            )
            .output()
            .unwrap(),
    );
    frame_number(&place.picture("x11.png").crop([130, 70, 500, 400])).unwrap();

    fs::remove_dir_all(place.path("frames")).unwrap();
    stdout(
        place
            .shell(
                "--desktop wayland --screenshot wayland.png --frames frames",
                &format!("weston-simple-egl -o & {until_drawn}"),
            )
            .output()
            .unwrap(),
    );
    let picture = place.picture("wayland.png");
    assert!(picture.at(640, 440) != 0 && picture.at(5, 5) == 0, "a triangle on black");
}

#[test]
#[ignore = "long; run scripts/test long"]
fn the_pointer_reaches_a_second_head_with_no_set_up() {
    let place = Place::new();
    let options = "--renderer 2d --control control --desktop wayland --resolution 800x600 --resolution 1024x768";
    // The window opens on the head where the pointer is.
    let script = "touch up; until [ -e go ]; do sleep 0.2; done; stdbuf -oL weston-eventdemo --log-button >clicks";
    let _guest = Process::start(&mut place.shell(options, script));
    let click = |at: &str| {
        stdout(place.virtgpud(&format!("click --control control --head 1 {at}")).output().unwrap())
    };
    wait_until("the desktop is up", || place.path("up").exists());
    click("50 50");
    fs::write(place.path("go"), "").unwrap();
    wait_until("the click arrives", || {
        click("451 351");
        fs::read_to_string(place.path("clicks")).is_ok_and(|log| log.contains("x: 451, y: 351"))
    });
}

#[test]
fn the_network_is_off_unless_asked_for() {
    let (place, server) = (Place::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    assert_eq!(
        stdout(place.shell("--memory 512M --cpus 2", "ls /sys/class/net; nproc").output().unwrap()),
        "lo\n2\n"
    );
    // QEMU's user network turns this address into the host's loopback.
    let script = format!("echo hello >/dev/tcp/10.0.2.2/{}", server.local_addr().unwrap().port());
    stdout(place.virtgpud("run --network -- bash -c").arg(script).output().unwrap());
    let mut greeting = [0; 5];
    server.accept().unwrap().0.read_exact(&mut greeting).unwrap();
    assert_eq!(&greeting, b"hello");
}

const SHOW: &str = "trap 'echo a trap has run >&2' INT TERM; (echo show 0 0 0; sleep 999) | ./kms & echo a message >/dev/console; until [ -e frames/000001.png ]; do sleep 0.1; done";

fn assert_evidence(place: &Place) {
    place.picture("virtgpud-screen.png").equals(&Picture::pattern(1280, 800, 0)).unwrap();
    assert!(fs::read_to_string(place.path("virtgpud-console.log")).unwrap().contains("a message"));
    place.assert_nothing_is_left();
}

#[test]
fn a_timeout_a_failure_and_a_panic_are_explained_and_leave_evidence() {
    for (options, end, code, words) in [
        ("--timeout 12s", "sleep 999", 124, "has not ended after 12s"),
        ("--failure-dir .", "kill $!; exit 1", 1, "kept ./virtgpud-screen.png"),
        ("", "echo c >/proc/sysrq-trigger", 125, "kernel panicked: sysrq triggered crash"),
    ] {
        let place = Place::new().with_program("kms");
        // As a guest could leave it.
        std::os::unix::fs::symlink("../outside", place.path("virtgpud-console.log")).unwrap();
        let complaint = stderr(
            place
                .shell(&format!("--frames frames {options}"), &format!("{SHOW}; {end}"))
                .output()
                .unwrap(),
            code,
        );
        assert!(complaint.contains(words), "{complaint}");
        assert_eq!(complaint.contains("a trap has run"), code == 124, "{complaint}");
        assert!(!place.path("../outside").exists());
        assert_evidence(&place);
    }
}

/// Runs a command that succeeds after a GPU reset, and after `then`. Returns the log.
fn fail_after_a_reset(then: impl FnOnce(&Place)) -> String {
    let (place, script) = (Place::new(), "touch ready; until [ -e done ]; do sleep 0.1; done");
    let mut command = place.shell("--control control.sock", script);
    let mut run = Process::start(command.stderr(File::create(place.path("log")).unwrap()));
    wait_until("the command runs", || place.path("ready").exists());
    let log = || fs::read_to_string(place.path("log")).unwrap();
    support::signal(support::descendant(run.0.id(), "vgpud-renderer"), Signal::KILL);
    wait_until("the backend has noticed", || log().contains("a new one starts"));
    then(&place);
    fs::write(place.path("done"), "").unwrap();
    assert_eq!(run.wait().code(), Some(125), "{}", log());
    place.assert_nothing_is_left();
    log()
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_run_with_a_gpu_reset_fails_though_its_command_succeeds() {
    let log = fail_after_a_reset(|_| ());
    assert!(log.contains("the GPU was reset during the run, as the renderer was killed"));
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_run_learns_of_a_gpu_reset_though_its_control_socket_is_gone() {
    let log = fail_after_a_reset(|place| fs::remove_file(place.path("control.sock")).unwrap());
    assert!(log.contains("the GPU was reset during the run"), "{log}");
}

#[test]
fn ctrl_c_cleans_up_and_even_a_kill_leaves_no_process() {
    for signal in [Signal::INT, Signal::KILL] {
        let place = Place::new().with_program("kms");
        let script = format!("{SHOW}; [ $TOKEN = sesame ] && touch ready; wait");
        let mut command = place.shell("--frames frames --env TOKEN", &script);
        command.env("TOKEN", "sesame");
        let mut run = Process::start(command.stderr(File::create(place.path("log")).unwrap()));
        wait_until("the command runs", || place.path("ready").exists());
        assert!(place.has_processes());
        run.signal(signal);
        if run.wait().code() == Some(130) {
            let log = fs::read_to_string(place.path("log")).unwrap();
            assert!(log.contains("interrupted") && log.contains("a trap has run"), "{log}");
            assert_evidence(&place);
        } else {
            assert_eq!(signal, Signal::KILL);
            wait_until("QEMU and the backend end", || !place.has_processes());
            let search =
                Command::new("grep").args(["-rl", "sesame"]).arg(place.temporary()).output();
            assert_eq!(String::from_utf8_lossy(&search.unwrap().stdout), "");
        }
    }
}

#[test]
fn a_run_outlasts_an_upgrade_of_the_program() {
    let place = Place::new();
    let (program, qemu) = (place.path("virtgpud"), place.path("qemu"));
    stdout(Command::new("cp").arg(virtgpud().get_program()).arg(&program).output().unwrap());
    // QEMU is asked for its devices before the backend starts, as an image is built before that.
    fs::write(&qemu, "#!/bin/sh\nrm -f virtgpud\nexec qemu-system-x86_64 \"$@\"\n").unwrap();
    fs::set_permissions(&qemu, PermissionsExt::from_mode(0o755)).unwrap();
    let mut run = Command::new(&program);
    run.current_dir(place.path("")).args("run --quiet --qemu ./qemu -- echo ran".split(' '));
    assert_eq!(stdout(run.output().unwrap()), "ran\n");
    assert!(!program.exists());
}

#[test]
fn a_users_own_vm_takes_keys_in_its_firmware() {
    let place = Place::new();
    let options = "qemu --qmp-input --control control -- -accel tcg -nic none -m 256 -bios /usr/share/ovmf/OVMF.fd";
    let mut vm = Process::start(place.virtgpud(options).stderr(Stdio::null()));
    let control = |arguments: &[&str]| {
        stdout(
            place.virtgpud("").env("VIRTGPUD_CONTROL", "control").args(arguments).output().unwrap(),
        )
    };
    let has_colour = |colour, pixels| {
        let taken = place
            .virtgpud("screenshot --control control screen.png")
            .output()
            .unwrap()
            .status
            .success();
        taken && place.picture("screen.png").count(colour) > pixels
    };
    wait_until("the UEFI shell writes in yellow", || has_colour(0xffff00, 300));
    control(&["key", "esc"]);
    control(&["wait", "--stable", "1s"]);
    control(&["type", "cls 4\n"]);
    wait_until("the background is red", || has_colour(0x980000, 100_000));
    control(&["click", "10", "10"]);
    control(&["type", "reset -s"]);
    let _ = place.virtgpud("key --control control enter").output();
    assert!(vm.wait().success());
    place.assert_nothing_is_left();
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn vulkan_is_demanded_and_qemu_11_gives_it() {
    let place = Place::new();
    let mut command = place.virtgpud("run --vulkan --qemu");
    let summary =
        stdout(command.arg(&*NEW_QEMU).args(["--", "vulkaninfo", "--summary"]).output().unwrap());
    assert!(summary.contains("Virtio-GPU Venus (llvmpipe"), "{summary}");
}

#[test]
fn the_best_device_of_qemu_11_is_chosen() {
    let place = Place::new();
    for (options, arguments, wanted) in [
        ("", "", "--vfio-user=gpu.sock"),
        ("--vulkan", "", "--vfio-user=gpu.sock"),
        ("", "-device virtio-balloon", "-device vhost-user-vga"),
        ("", "-display gtk,gl=on", "-device vhost-user-vga"),
        ("--gpu-device vhost-user-gpu", "", "-device vhost-user-vga"),
    ] {
        let mut command = place.virtgpud(&format!("qemu --print {options} --qemu"));
        let printed = stdout(
            command.arg(&*NEW_QEMU).arg("--").args(arguments.split_whitespace()).output().unwrap(),
        );
        assert!(printed.contains(wanted), "{options} -- {arguments}: {printed}");
    }
    let too_old = place.virtgpud("qemu --print --vulkan --qemu true").output().unwrap();
    assert!(stderr(too_old, 1).contains("needs QEMU 10.1"));
    let mut command = place.virtgpud("run --qemu");
    let class =
        command.arg(&*NEW_QEMU).args(["--", "cat", "/sys/class/drm/card0/device/class"]).output();
    assert_eq!(stdout(class.unwrap()), "0x038000\n");
}
