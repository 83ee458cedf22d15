//! What a test script waits for: a command in a running guest, and a search of the screen.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::harness::Started;
use crate::report::{Report, Samples, Target};
use crate::support::{Picture, Process, SOURCE, stdout, wait_until};
use crate::vmm::Vm;

/// Milliseconds for the whole command, 20 times.
fn time(mut command: Command, status: i32) -> Samples {
    let once = |_| {
        let start = Instant::now();
        assert_eq!(command.output().unwrap().status.code(), Some(status));
        start.elapsed().as_secs_f64() * 1e3
    };
    Samples((0..20).map(once).collect())
}

pub fn measure_speed(report: &mut Report) {
    let guest = Started::new("");
    let exec = time(guest.command("exec -- true"), 0);
    report.figure("`exec -- true`, ms", &exec, Some(Target::AtMost(300.0)));
    drop(guest);

    let (backend, mut vm) = Vm::start("--renderer 2d");
    let mut screen = crate::frames::page().crop([0, 0, 1920, 1080]);
    screen.paste(1800, 1040, &Picture::waves(120, 40, 1));
    vm.show(0, 1, &screen);
    let mut absent = screen.crop([100, 400, 400, 300]);
    absent.paste(200, 150, &Picture::solid(2, 2, 0x777777));
    for (what, part, options, status) in [
        ("120x40 in the last corner", screen.crop([1800, 1040, 120, 40]), "", 0),
        ("400x300 of text, wrong in four pixels", absent.clone(), "", 1),
        ("the same with --tolerance 16 --max-pixels 3", absent, "--tolerance 16 --max-pixels 3", 1),
        ("a white 300x300 that fits nowhere", Picture::solid(300, 300, 0xffffff), "", 1),
    ] {
        fs::write(backend.path("part.png"), part.to_png()).unwrap();
        let mut find = backend.command(&["find", "--image", "part.png"]);
        find.args(options.split_whitespace());
        let what = format!("`find --image` on 1080p of text: {what}, ms");
        report.figure(&what, &time(find, status), Some(Target::AtMost(100.0)));
    }
}

/// A text, and the X, Y, width and height of where it stands.
type Label = (String, [u32; 4]);

pub fn measure_reading(report: &mut Report) {
    let guest = Started::new("--desktop wayland --package python3-gi,gir1.2-gtk-3.0");
    fs::copy(format!("{SOURCE}/benches/peers/widgets.py"), guest.place.path("widgets.py")).unwrap();
    for theme in ["light", "dark"] {
        let mut program =
            guest.command(&format!("exec --env GTK_THEME=Adwaita:{theme} -- python3 widgets.py"));
        let list = guest.place.path(theme);
        program.stdout(fs::File::create(&list).unwrap()).stderr(Stdio::null());
        let _window = Process::start(&mut program);
        wait_until("the window is open", || fs::read_to_string(&list).unwrap().ends_with("end\n"));
        let label = |line: &str| {
            let mut fields = line.splitn(5, ' ');
            let place = [(); 4].map(|()| fields.next().and_then(|it| it.parse().ok()).unwrap_or(0));
            Some((fields.next()?.to_owned(), place))
        };
        let labels: Vec<_> = fs::read_to_string(&list).unwrap().lines().filter_map(label).collect();
        read(&guest, &format!("GTK's widgets, {theme}"), &labels, report);
    }
    drop(guest);

    let guest = Started::new("--append drm_kms_helper.fbdev_emulation=1");
    let text = guest.exec(
        "{ sed -n 10,28p /usr/share/common-licenses/GPL-3; head -n 8 /etc/passwd; head -n 8 /proc/mounts; busybox dmesg | tail; } |
         cut -c -150 | tee /dev/tty1",
    );
    let words = (0..).zip(text.lines()).filter_map(|(row, line)| {
        let words: Vec<_> = line.split_whitespace().collect();
        // Only the height is checked, and only of a text that stands once.
        let phrase = words[words.len().saturating_sub(3)..].join(" ");
        (text.matches(&phrase).count() == 1).then_some((phrase, [0, 16 * row, 1280, 16]))
    });
    let (prose, paths): (Vec<_>, _) = words.partition(|(_, place)| place[1] < 19 * 16);
    read(&guest, "the text console, prose", &prose, report);
    read(&guest, "the text console, paths and logs", &paths, report);
}

/// Looks for each label, and then for the same with its first letter changed.
fn read(guest: &Started, screen: &str, labels: &[Label], report: &mut Report) {
    guest.ask("wait --stable 1s --max-pixels 40");
    let (mut right, mut invented, mut times) = (0, 0, Samples::default());
    for (index, (text, [x, y, width, height])) in labels.iter().enumerate() {
        let (start, output) =
            (Instant::now(), guest.command("find --text").arg(text).output().unwrap());
        if output.status.success() {
            times.0.push(start.elapsed().as_secs_f64());
            let at: Vec<u32> =
                stdout(output).split_whitespace().map(|it| it.parse().unwrap()).collect();
            right +=
                u32::from((*x..x + width).contains(&at[0]) && (*y..y + height).contains(&at[1]));
        } else {
            eprint!("    {}", String::from_utf8_lossy(&output.stderr));
        }
        if index % 4 == 0 {
            let wrong = format!("z{}", text.chars().skip(1).collect::<String>());
            invented += u32::from(
                guest.command("find --text").arg(wrong).output().unwrap().status.success(),
            );
        }
    }
    let count = |number: u32| Samples(vec![number.into()]);
    report.figure(
        &format!("{screen}: of {} texts, found in place", labels.len()),
        &count(right),
        None,
    );
    report.figure(
        &format!("{screen}: of {} wrong texts, found", labels.len().div_ceil(4)),
        &count(invented),
        None,
    );
    report.figure(&format!("{screen}: time to find one, s"), &times, None);
}
