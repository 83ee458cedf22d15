//! Finding pictures and texts on the screen, and writing golden pictures.

use std::fs;
use std::process::{Command, Output};

use crate::input::{Device, EV_ABS, INPUT};
use crate::support::{Backend, Picture, Process, stderr, stdout, wait_until};
use crate::vmm::Vm;

fn show(screen: &Picture) -> (Backend, Vm) {
    let (backend, mut vm) = Vm::start(&format!("--renderer 2d {INPUT}"));
    vm.show(0, 1, screen);
    (backend, vm)
}

fn run(backend: &Backend, words: &str) -> Output {
    backend.run(&words.split(' ').collect::<Vec<_>>())
}

#[track_caller]
fn refuses(backend: &Backend, words: &str, reason: &str) {
    let complaint = stderr(run(backend, words), 1);
    assert!(complaint.contains(reason) && complaint.lines().count() == 1, "{words}: {complaint}");
}

/// Draws or converts with ffmpeg, and returns the PNG.
fn ffmpeg(backend: &Backend, input: &[&str], filter: &str) -> Vec<u8> {
    let mut command = Command::new("ffmpeg");
    command.current_dir(backend.path("")).args(["-v", "error"]).args(input).args(["-vf", filter]);
    command.args("-frames:v 1 -c:v png -f image2 -".split(' ')).output().unwrap().stdout
}

/// ffmpeg's filter for a text with its centre at a pixel.
fn label(text: &str, size: u32, colour: &str, x: u32, y: u32) -> String {
    format!(
        "drawtext=font=DejaVu Sans:fontsize={size}:text={text}:fontcolor={colour}:x={x}-tw/2:y={y}-th/2"
    )
}

#[track_caller]
fn assert_found(backend: &Backend, options: &[&str], [x, y]: [i32; 2], slack: i32) {
    let found = stdout(backend.run(&[&["find"], options].concat()));
    let found: Vec<i32> = found.split_whitespace().map(|it| it.parse().unwrap()).collect();
    assert!((found[0] - x).abs() < slack && (found[1] - y).abs() < slack, "{options:?}: {found:?}");
}

#[test]
fn a_part_is_found_anywhere_and_clicked() {
    let (part, mut screen) = (Picture::pattern(21, 10, 3), Picture::solid(256, 128, 0x808080));
    let (backend, mut vm) = show(&screen);
    fs::write(backend.path("part.png"), part.to_png()).unwrap();
    refuses(&backend, "find --image part.png", "part.png is not on the screen");
    let mut tablet = Device::connect(&backend, "tablet");
    let mut click = Process::start(&mut backend.command(&["click", "--image", "part.png"]));
    // Each is before the last, in the order of reading.
    for (x, y) in [(235, 118), (0, 118), (235, 0), (0, 0)] {
        screen.paste(x, y, &part);
        vm.update(1, 0, 0, &screen);
        for verb in ["find", "wait"] {
            let found = stdout(run(&backend, &format!("{verb} --image part.png")));
            assert_eq!(found, format!("{} {}\n", x + 10, y + 5));
        }
        if (x, y) == (235, 118) {
            assert_eq!(
                tablet.until((1, 0x110, 1)),
                [(EV_ABS, 0, 491 * 64), (EV_ABS, 1, 247 * 128)]
            );
            tablet.until((1, 0x110, 0));
            assert!(click.wait().success());
        }
    }
    assert_eq!(stdout(run(&backend, "find --image part.png --region 1,1,255,127")), "245 123\n");
}

#[test]
fn tolerance_and_transparency_count_and_the_best_place_wins() {
    // A slope, on which the places beside the right one are nearly right too.
    let screen = Picture::draw(200, 100, |x, y| x << 16 | y << 8);
    let (backend, _vm) = show(&screen);
    let mut part = screen.crop([50, 40, 20, 20]);
    part.paste(3, 3, &Picture::solid(2, 2, 0xffffff));
    fs::write(backend.path("part.png"), part.to_png()).unwrap();
    refuses(&backend, "find --image part.png --tolerance 9 --max-pixels 3", "not on the screen");
    assert_eq!(
        stdout(run(&backend, "find --image part.png --tolerance 3 --max-pixels 4")),
        "60 50\n"
    );
    let masked = ffmpeg(&backend, &["-i", "part.png"], "colorkey=white:0.01");
    fs::write(backend.path("masked.png"), masked).unwrap();
    assert_eq!(stdout(run(&backend, "find --image masked.png")), "60 50\n");

    fs::write(backend.path("wide.png"), Picture::solid(201, 5, 0).to_png()).unwrap();
    fs::write(backend.path("cut.png"), &part.to_png()[..60]).unwrap();
    refuses(&backend, "find --image wide.png", "201x5, which is larger than the screen at 200x100");
    refuses(&backend, "click --image wide.png --timeout 10ms", "larger than the screen");
    refuses(&backend, "find --image part.png --region 0,0,9,99", "larger than the region");
    refuses(&backend, "find --image part.png --region 0,0,999,99", "not within the screen");
    refuses(&backend, "find --image part.png --max-pixels 400", "would match anywhere");
    for verb in ["find", "wait", "click"] {
        refuses(&backend, &format!("{verb} --image cut.png"), "not a usable PNG");
        refuses(&backend, &format!("{verb} --image absent.png"), "cannot read absent.png");
    }
}

#[test]
fn text_is_read_light_on_dark_and_dark_on_light() {
    let (backend, mut vm) = show(&Picture::solid(400, 200, 0));
    refuses(&backend, "find --text Cancel", "\"Cancel\" is not on the screen");
    vm.update(1, 0, 0, &Picture::solid(400, 200, 0xffffff));
    let captures = backend.figure("/device/captures");
    let mut waiting = Process::start(&mut backend.command(&["wait", "--text", "Cancel"]));
    wait_until("it has looked", || backend.figure("/device/captures") > captures);
    let filter = [
        "drawbox=200:0:200:200:0x202020:fill,drawbox=50:130:100:36:0x3584e4:fill".into(),
        label("Cancel", 14, "black", 100, 50),
        label("Save as", 14, "0xb0b0b0", 300, 50),
        label("Sign in", 14, "white", 100, 148),
        label("HELP", 64, "white", 300, 140),
    ];
    let drawn = ffmpeg(
        &backend,
        &["-f", "lavfi", "-i", "color=white:400x200,format=rgb24"],
        &filter.join(","),
    );
    vm.update(1, 0, 0, &Picture::from_png(&drawn).checked(".png", |_| Ok(())).unwrap());
    assert!(waiting.wait().success());
    for (text, region, centre, slack) in [
        ("save AS", "0,0,400,200", [300, 50], 4),
        ("Sign in", "20,100,200,100", [100, 148], 4),
        ("help", "0,0,400,200", [300, 140], 32),
    ] {
        assert_found(&backend, &["--text", text, "--region", region], centre, slack);
    }
    refuses(&backend, "find --text Cancer", "the nearest is \"Cancel\"");
    refuses(&backend, "find --text Cancel --region 200,0,200,200", "not on the screen");
    refuses(&backend, "find --text Cancel --language nil", "does not have the language nil");
    let mut bare = backend.command(&["find", "--text", "Cancel"]);
    let complaint = stderr(bare.env("PATH", "/nonexistent").output().unwrap(), 1);
    assert!(complaint.contains("install the package tesseract-ocr"), "{complaint}");
    stderr(backend.run(&["find", "--text", " "]), 2);
}

#[test]
fn a_label_that_stands_alone_wins_and_two_of_them_are_not_clicked() {
    let (backend, mut vm) = show(&Picture::solid(512, 256, 0));
    let mut show_dialog = |more: &[String]| {
        let sentence = label("Save your changes before closing?", 14, "black", 256, 40);
        let buttons = [("Don’t Save", 120), ("Cancel", 260), ("Save", 400)];
        let buttons = buttons.map(|(text, x)| label(text, 14, "black", x, 120));
        let filter = [&[sentence], &buttons[..], more].concat().join(",");
        let blank = ["-f", "lavfi", "-i", "color=white:512x256,format=rgb24"];
        vm.update(1, 0, 0, &Picture::from_png(&ffmpeg(&backend, &blank, &filter)));
    };
    show_dialog(&[]);
    assert_found(&backend, &["--text", "Save"], [400, 120], 4);
    assert_found(&backend, &["--text", "Don't Save"], [120, 120], 4);
    assert_found(&backend, &["--text", "your changes"], [222, 40], 16);

    show_dialog(&[label("Save", 14, "black", 100, 200)]);
    let tablet = Device::connect(&backend, "tablet");
    refuses(&backend, "click --text Save", "stands in 2 places, at ");
    refuses(&backend, "find --text Save --unique", "choose one with --region");
    assert!(tablet.is_quiet());
    assert_found(&backend, &["--text", "Save", "--unique", "--region=0,160,512,96"], [100, 200], 4);
}

#[test]
fn an_update_writes_the_golden_picture_and_keeps_its_mask() {
    let mut screen = Picture::pattern(200, 100, 1);
    screen.paste(10, 10, &Picture::solid(8, 8, 0xffffff));
    let (backend, mut vm) = show(&screen);
    stdout(run(&backend, "wait --match new/part.png --region 5,6,70,80 --update"));
    let golden = fs::read(backend.path("new/part.png")).unwrap();
    Picture::from_png(&golden).equals(&screen.crop([5, 6, 70, 80])).unwrap();

    fs::write(backend.path("plain.png"), screen.to_png()).unwrap();
    let masked = ffmpeg(&backend, &["-i", "plain.png"], "colorkey=white:0.01");
    fs::write(backend.path("whole.png"), &masked).unwrap();
    stdout(run(&backend, "wait --match whole.png --update"));
    assert!(fs::read(backend.path("whole.png")).unwrap() == masked, "it matched already");
    vm.update(1, 100, 50, &Picture::solid(30, 30, 0x123456));
    stdout(run(&backend, "wait --match whole.png --update"));
    vm.update(1, 10, 10, &Picture::solid(8, 8, 0));
    stdout(run(&backend, "wait --match whole.png --timeout 0"));

    fs::write(backend.path("notes.png"), "not a picture").unwrap();
    refuses(&backend, "wait --match notes.png --update", "not a usable PNG");
    assert_eq!(fs::read(backend.path("notes.png")).unwrap(), b"not a picture");
}
