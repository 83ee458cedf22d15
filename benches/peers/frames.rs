//! The 1080p pictures that encoders are measured on.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::{Picture, SOURCE, stdout, virtgpud};

pub const COUNT: u32 = 120;
pub const LETTER: (u32, u32) = (10, 19);

/// A tall page of antialiased text.
pub fn page() -> Picture {
    let text = |x| {
        format!(
            "drawtext=expansion=none:textfile=LICENSE-APACHE:font=DejaVu Sans Mono:fontsize=16:line_spacing=3:x={x}"
        )
    };
    let mut ffmpeg = Command::new("ffmpeg");
    ffmpeg
        .current_dir(SOURCE)
        .args("-v error -f lavfi -i color=white:1920x3800,format=rgb24 -vf".split(' '));
    ffmpeg
        .arg(format!("{},{}", text(0), text(960)))
        .args("-frames:v 1 -c:v png -f image2 -".split(' '));
    let page = Picture::from_png(&ffmpeg.output().unwrap().stdout);
    assert!(page.count(0xffffff) < page.pixels.len() * 95 / 100, "the page is blank");
    page
}

/// Two seconds of glmark2's jellyfish at 60 frames a second, drawn by a guest the first time.
pub fn scene() -> Vec<Picture> {
    let folder = crate::harness::peers::path("jellyfish");
    if !folder.exists() {
        let work = tempfile::tempdir_in(crate::harness::peers::path("")).unwrap();
        crate::build_library("steady-clock", work.path());
        let run = "run --renderer software --resolution 1920x1080 --exact-mode --frames frames --env LD_PRELOAD=./steady-clock.so \
                   -- glmark2-es2-drm --visual-config alpha=0 --benchmark jellyfish:duration=2.2";
        stdout(virtgpud().current_dir(&work).args(run.split(' ')).output().unwrap());
        fs::rename(work.path().join("frames"), &folder).unwrap();
    }
    read(&folder).skip(5).take(COUNT as usize).collect()
}

/// The pictures that `--frames` has left in `folder`.
pub fn read(folder: &Path) -> impl Iterator<Item = Picture> + use<> {
    let mut files: Vec<_> =
        fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    files.into_iter().map(|file| Picture::from_png(&fs::read(file).unwrap()))
}
