//! Setting one of libavcodec's H.264 encoders up. Nothing else differs between them, but for VA-API's upload.
#![allow(unsafe_code)]

use std::ffi::CString;

use anyhow::{Context as _, Result};
use ffmpeg_next::codec::Context;
use ffmpeg_next::encoder::{self, video};
use ffmpeg_next::util::format::Pixel;
use ffmpeg_next::{Error, ffi};
use virtgpud_ipc::encoder::Codec;
use virtgpud_screen::Size;

type Options = &'static [(&'static str, &'static str)];

/// The options of every encoder. The colours are those of the console's conversion.
const COMMON: Options = &[
    ("bf", "0"),
    // Key frames come on demand. Some VA-API drivers take no longer interval.
    ("g", "32767"),
    // A key frame gets the same quantizer as the others.
    ("i_qfactor", "1"),
    // The console cuts a large picture into streams, one for each core.
    ("threads", "1"),
    ("color_range", "tv"),
    ("colorspace", "smpte170m"),
    ("color_primaries", "bt709"),
    ("color_trc", "iec61966-2-1"),
];

/// The encoder's name in libavcodec, and its own options. Those give the baseline profile, which VNC's
/// viewers expect, at a fixed quantizer, and with no frame held back.
fn describe(codec: &Codec) -> (&'static str, Options) {
    match codec {
        Codec::Nvenc(_) => (
            "h264_nvenc",
            &[
                ("preset", "p1"),
                ("tune", "ull"),
                ("profile", "baseline"),
                ("coder", "cavlc"),
                ("rc", "constqp"),
                ("delay", "0"),
                ("zerolatency", "1"),
                ("forced-idr", "1"),
            ],
        ),
        Codec::Vaapi(_) => (
            "h264_vaapi",
            &[
                ("profile", "constrained_baseline"),
                ("coder", "cavlc"),
                ("rc_mode", "CQP"),
                ("async_depth", "1"),
            ],
        ),
        Codec::X264 => (
            "libx264",
            &[
                ("preset", "ultrafast"),
                ("tune", "zerolatency"),
                ("profile", "baseline"),
                ("forced-idr", "1"),
            ],
        ),
    }
}

/// An encoder for NV12 pictures of `size`, which has yet to be opened.
pub fn configure(codec: &Codec, size: Size, quantizer: u8) -> Result<video::Video> {
    let (name, options) = describe(codec);
    let found = encoder::find_by_name(name).with_context(|| format!("libavcodec has no {name}"))?;
    let mut encoder = Context::new_with_codec(found).encoder().video()?;
    encoder.set_width(size.width);
    encoder.set_height(size.height);
    encoder.set_format(Pixel::NV12);
    // At a fixed quantizer, the frame rate decides only the stream's level.
    encoder.set_time_base((1, 60));
    encoder.set_frame_rate(Some((60, 1)));
    let quantizer = quantizer.to_string();
    for (name, value) in [COMMON, options, &[("qp", &quantizer)]].concat() {
        set_option(&mut encoder, name, value).with_context(|| format!("{name}={value}"))?;
    }
    Ok(encoder)
}

/// Unlike a dictionary at the opening, this fails for an option that the encoder lacks.
fn set_option(context: &mut Context, name: &str, value: &str) -> Result<()> {
    let name = CString::new(name)?;
    let value = CString::new(value)?;
    // SAFETY: a codec's context is an object with options, and both texts end in zero.
    check(unsafe {
        let object = context.as_mut_ptr().cast();
        ffi::av_opt_set(object, name.as_ptr(), value.as_ptr(), ffi::AV_OPT_SEARCH_CHILDREN)
    })
}

/// Turns the status of one of FFmpeg's calls into a result.
pub fn check(status: i32) -> Result<()> {
    if status < 0 { Err(Error::from(status).into()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use virtgpud_ipc::renderer::{HostDevice, Route};

    use super::*;

    /// This is as far as a host without a GPU can take the other two.
    #[test]
    fn libavcodec_knows_every_option_of_every_encoder() {
        let gpu = HostDevice { id: "none".into(), route: Route::EglDevice(0), model: None };
        for codec in [Codec::Nvenc(gpu.clone()), Codec::Vaapi(gpu), Codec::X264] {
            let mut encoder = configure(&codec, Size::new(640, 360), 24).unwrap();
            assert!(set_option(&mut encoder, "no-such-option", "1").is_err());
        }
    }
}
