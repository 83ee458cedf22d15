//! Recordings, as ffprobe and ffmpeg read them.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::Picture;

pub struct Video {
    pub duration: f64,
    /// Each with the time at which it appears.
    pub frames: Vec<(f64, Picture)>,
}

impl Video {
    /// Fails if either program has any complaint.
    pub fn read(path: &Path) -> Self {
        let run = |program: &str, options: &str| {
            let output = Command::new(program)
                .args(["-v", "error", "-i"])
                .arg(path)
                .args(options.split(' '))
                .output()
                .unwrap();
            assert!(
                output.status.success() && output.stderr.is_empty(),
                "{}",
                String::from_utf8_lossy(&output.stderr)
            );
            output.stdout
        };
        let facts: Value = serde_json::from_slice(&run(
            "ffprobe",
            "-select_streams v -of json -show_entries format=duration:stream=width,height:packet=pts_time",
        ))
        .unwrap();
        let number = |text: &Value| text.as_str().unwrap().parse::<f64>().unwrap();
        let [width, height] =
            ["width", "height"].map(|side| facts["streams"][0][side].as_u64().unwrap() as u32);
        let pixels = run(
            "ffmpeg",
            "-fps_mode passthrough -enc_time_base 1/90000 -f rawvideo -pix_fmt rgb24 -",
        );
        let pictures = pixels
            .chunks((width * height * 3) as usize)
            .map(|rgb| Picture::from_rgb(width, height, rgb, 3));
        let times =
            facts["packets"].as_array().unwrap().iter().map(|packet| number(&packet["pts_time"]));
        Self {
            duration: number(&facts["format"]["duration"]),
            frames: times.zip(pictures).collect(),
        }
    }

    /// When a picture close to `expected` first appears.
    #[track_caller]
    pub fn time_of(&self, expected: &Picture) -> f64 {
        let best = self.frames.iter().map(|(_, frame)| frame.psnr(expected)).fold(0.0, f64::max);
        self.frames
            .iter()
            .find(|(_, frame)| frame.psnr(expected) > 30.0)
            .unwrap_or_else(|| panic!("the closest frame has {best} dB"))
            .0
    }
}
