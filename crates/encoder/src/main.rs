//! The encoder: a program of its own, which makes H.264 for a console with the host's libavcodec.
//!
//! Distributions build that library under the GPL, and change its ABI with each release, so the main program
//! never loads it. The messages are in [`virtgpud_ipc::encoder`].

mod codec;
mod picture;
mod stream;
mod vaapi;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use virtgpud_ipc::encoder::{Codec, Encode, PROTOCOL, Setup, Trial, picture_file};
use virtgpud_ipc::{Role, is_hangup, join_supervisor};
use virtgpud_sandbox::{Calls, Profile};
use virtgpud_screen::{Nv12, Size};

use self::picture::Picture;
use self::stream::Stream;

/// A size that every GPU's encoder takes.
const TRIAL_SIZE: Size = Size::new(640, 360);

fn main() -> ExitCode {
    if !std::env::args_os().skip(1).eq([PROTOCOL]) {
        let version = env!("CARGO_PKG_VERSION");
        eprintln!("virtgpud-encoder is started by virtgpud {version}, from the same folder");
        return ExitCode::from(2);
    }
    #[allow(unsafe_code)]
    // SAFETY: the process has only just started, and its libraries keep no descriptor.
    unsafe {
        virtgpud_base::sys::close_inherited()
    };
    virtgpud_base::logging::init();
    let Err(cause) = serve() else { return ExitCode::SUCCESS };
    log::error!("the encoder has failed: {cause:#}");
    ExitCode::FAILURE
}

/// Tries the codec, and then serves each stream on a thread of its own, until the console hangs up.
fn serve() -> Result<()> {
    let Setup { codec, sandbox, trial, streams } = join_supervisor(Role::Encoder)?;
    profile(&codec).enter_like(&sandbox)?;
    ffmpeg_next::log::set_level(ffmpeg_next::log::Level::Error);
    let outcome = try_codec(&codec).map_err(|cause| format!("{cause:#}"));
    if codec.gpu().is_none() {
        sandbox.narrow(&[])?;
    }
    trial.split().0.send_blocking(&Trial(outcome))?;
    let (_, mut streams) = streams.split();
    loop {
        let stream = match streams.receive_blocking() {
            Err(error) if is_hangup(&error) => return Ok(()),
            stream => stream?,
        };
        let codec = codec.clone();
        std::thread::spawn(move || stream::serve(codec, stream));
    }
}

/// x264 needs no file. A GPU's encoder needs what its renderer does.
fn profile(codec: &Codec) -> Profile {
    let Some(gpu) = codec.gpu() else {
        return Profile { calls: vec![Calls::Sharing, Calls::Narrowing], files: Vec::new() };
    };
    let calls = vec![Calls::Sharing, Calls::Rendering, Calls::Gpu];
    let mut profile = Profile { calls, files: Vec::new() };
    virtgpud_host::drivers::allow(&mut profile, Some(gpu));
    profile
}

/// Encodes a key frame and two others. Each must come out before the next goes in.
fn try_codec(codec: &Codec) -> Result<()> {
    let layout = Nv12(TRIAL_SIZE);
    let file = picture_file(layout)?;
    let mut stream = Stream::new(codec.clone(), Picture::map(&file, layout)?);
    for _ in 0..3 {
        let frame = stream.encode(Encode { quantizer: 24, must_be_key: false })?;
        ensure!(!frame.is_empty(), "its frames are empty");
    }
    Ok(())
}
