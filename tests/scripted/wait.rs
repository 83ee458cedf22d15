//! `virtgpud wait`

use std::fs;
use std::process::{Command, Stdio};

use crate::support::{Backend, Picture, Process, stderr, stdout, wait_until};
use crate::vmm::Vm;

fn start(picture: &Picture) -> (Backend, Vm) {
    let (backend, mut vm) = Vm::start("--renderer 2d");
    vm.show(0, 1, picture);
    fs::write(backend.path("ref.png"), picture.to_png()).unwrap();
    (backend, vm)
}

fn wait(backend: &Backend, options: &str) -> Command {
    backend.command(&["wait"].into_iter().chain(options.split(' ')).collect::<Vec<_>>())
}

#[track_caller]
fn succeeds(backend: &Backend, options: &str) {
    stdout(wait(backend, options).output().unwrap());
}

#[track_caller]
fn fails(backend: &Backend, options: &str, words: &str) {
    let complaint =
        stderr(wait(backend, &format!("--timeout 50ms {options}")).output().unwrap(), 1);
    assert!(complaint.contains(words), "{options}: {complaint}");
}

#[test]
fn a_match_ends_the_wait_when_it_comes() {
    let (backend, mut vm) = start(&Picture::pattern(200, 100, 1));
    vm.update(1, 0, 0, &Picture::pattern(200, 100, 2));
    let captures = backend.figure("/device/captures");
    let mut waiting = Process::start(&mut wait(&backend, "--match ref.png --timeout 1h"));
    wait_until("it has looked", || backend.figure("/device/captures") > captures);
    assert!(waiting.is_running());
    vm.update(1, 0, 0, &Picture::pattern(200, 100, 1));
    assert!(waiting.wait().success());
}

#[test]
fn a_timeout_says_how_far_off_the_screen_was_and_saves_it() {
    let (backend, mut vm) = start(&Picture::solid(200, 100, 0x808080));
    vm.update(1, 30, 40, &Picture::solid(20, 10, 0x808580));
    fails(
        &backend,
        "--match ref.png",
        "200 of 20000 pixels (1.00%) differ, by up to 5 of 255, within 20x10+30+40",
    );
    let saved = |name| Picture::from_png(&fs::read(backend.path(name)).unwrap());
    saved("ref.actual.png").equals(&backend.screenshot()).unwrap();
    assert_eq!(saved("ref.diff.png").bounds_of(0xff0000), Some([30, 40, 20, 10]));

    fails(&backend, "--match ref.png --tolerance 4 --max-pixels 199", "200 of");
    fails(&backend, "--match ref.png --region 49,49,5,5", "1 of 25 pixels");
    for options in
        ["--tolerance 5", "--max-pixels 200", "--region 50,0,150,100", "--region 200x40+0+0"]
    {
        succeeds(&backend, &format!("--match ref.png {options}"));
    }
}

#[test]
fn wrong_sizes_and_files_are_explained() {
    let picture = Picture::pattern(200, 100, 1);
    let (backend, _vm) = start(&picture);
    fs::write(backend.path("part.png"), picture.crop([10, 20, 30, 40]).to_png()).unwrap();
    fs::write(backend.path("cut.png"), &picture.to_png()[..200]).unwrap();
    fs::write(backend.path("wide.png"), Picture::solid(9000, 1, 0).to_png()).unwrap();
    succeeds(&backend, "--match part.png --region 10,20,30,40");
    for (options, words) in [
        ("--match part.png", "the reference is 30x40, but the screen is 200x100"),
        ("--match ref.png --region 199,0,2,2", "not within the screen, which is 200x100"),
        ("--match cut.png", "not a usable PNG"),
        ("--match log", "not a usable PNG"),
        ("--match wide.png", "larger than any screen"),
        ("--match /dev/zero", "too large"),
        ("--match missing.png", "cannot read missing.png"),
    ] {
        fails(&backend, options, words);
    }
}

#[test]
fn references_from_other_tools_match() {
    let grey = Picture::draw(101, 67, |x, y| (x * 2 + y) % 256 * 0x010101);
    let mono = Picture::draw(101, 67, |x, y| [0, 0xffffff][(x / 3 + y) as usize % 2]);
    let palette = "split[a][b];[a]palettegen=reserve_transparent=0[p];[b][p]paletteuse=dither=none";
    let (backend, mut vm) = start(&grey);
    for (picture, options) in [
        (&grey, "-pix_fmt gray"),
        (&grey, "-vf format=gray,format=ya8"),
        (&grey, "-vf format=gray,format=gray16be"),
        (&mono, "-pix_fmt monob"),
        (&mono, &format!("-vf {palette}")),
        (&Picture::pattern(101, 67, 1), "-pix_fmt rgba"),
        (&Picture::pattern(101, 67, 2), "-flags +ildct"),
    ] {
        vm.update(1, 0, 0, picture);
        fs::write(backend.path("ref.png"), picture.to_png()).unwrap();
        let arguments = format!("-y -i ref.png {options} other.png");
        stdout(
            Command::new("ffmpeg")
                .current_dir(backend.path(""))
                .args(arguments.split(' '))
                .output()
                .unwrap(),
        );
        succeeds(&backend, "--match other.png --timeout 0");
    }
    assert_eq!(fs::read(backend.path("other.png")).unwrap()[28], 1, "the last one is interlaced");
}

#[test]
fn transparent_pixels_of_a_16_bit_reference_are_ignored() {
    let picture = Picture::pattern(100, 64, 1);
    let (backend, mut vm) = start(&picture);
    let samples = (0..).zip(&picture.pixels).flat_map(|(index, pixel)| {
        (pixel << 8 | if index % 100 < 50 { 0 } else { 255 }).to_be_bytes()
    });
    let mut encoder =
        png::Encoder::new(fs::File::create(backend.path("half.png")).unwrap(), 100, 64);
    encoder.set_color(png::ColorType::Rgba);
    encoder.set_depth(png::BitDepth::Sixteen);
    encoder
        .write_header()
        .unwrap()
        .write_image_data(&samples.flat_map(|byte| [byte; 2]).collect::<Vec<_>>())
        .unwrap();
    vm.update(1, 0, 0, &Picture::solid(50, 64, 0xbad));
    succeeds(&backend, "--match half.png");
    vm.update(1, 50, 0, &Picture::solid(1, 1, 0xbad));
    fails(&backend, "--match half.png", "1 of 3200 pixels");
}

#[test]
fn stable_and_change_follow_the_region() {
    let (backend, mut vm) = Vm::start("--renderer 2d");
    fails(&backend, "--stable 1ms", "no picture");
    vm.show(0, 1, &Picture::solid(200, 100, 0));
    succeeds(&backend, "--stable 20ms");
    fails(&backend, "--change", "did not change");

    // The top-left corner keeps changing for as long as each of these runs.
    for (options, code) in [
        ("--change", 0),
        ("--change --region 100,0,100,100 --timeout 300ms", 1),
        ("--change --max-pixels 64 --timeout 300ms", 1),
        ("--stable 200ms --region 100,0,100,100", 0),
        ("--stable 2s --timeout 2500ms", 1),
    ] {
        let mut waiting = Process::start(wait(&backend, options).stderr(Stdio::null()));
        (1..)
            .take_while(|_| waiting.is_running())
            .for_each(|colour| vm.update(1, 0, 0, &Picture::solid(8, 8, colour)));
        assert_eq!(waiting.wait().code(), Some(code), "{options}");
    }
    assert_eq!(
        Picture::from_png(&fs::read(backend.path("wait.diff.png")).unwrap()).bounds_of(0xff0000),
        Some([0, 0, 8, 8])
    );
}
