//! The messages of the encoder, an optional program that makes H.264 with the host's libavcodec.
//!
//! The supervisor starts it for one [`Codec`]. The console then opens a channel to it for each stream, with a
//! file in memory through which the pictures pass.

use std::fs::File;
use std::io;

use serde::{Deserialize, Serialize};
use virtgpud_base::descriptor::Fd;
use virtgpud_control::EncoderInfo;
use virtgpud_sandbox::SandboxStatus;
use virtgpud_screen::Nv12;

use super::renderer::HostDevice;
use super::{Endpoint, Message};

/// The program's file, which is looked for beside our own.
pub const PROGRAM: &str = "virtgpud-encoder";
/// The program's only argument. It is updated apart from running backends, so count this up with each change of
/// the messages here.
pub const PROTOCOL: &str = "--protocol=1";

/// Which H.264 encoder the user wants.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum EncoderChoice {
    /// The first of the others that works
    Auto,
    /// That of the NVIDIA GPU which renders the VM
    Nvenc,
    /// That of the AMD or Intel GPU which renders the VM
    Vaapi,
    /// x264, on the CPU
    X264,
    /// The built-in one, on the CPU; the others need the program virtgpud-encoder
    Openh264,
}

/// One of libavcodec's encoders, with the GPU that it runs on.
#[derive(Clone, Serialize, Deserialize)]
pub enum Codec {
    Nvenc(HostDevice),
    Vaapi(HostDevice),
    X264,
}

impl Codec {
    /// Its name in `status`, which is also the one that `--video-encoder` takes.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Nvenc(_) => "nvenc",
            Self::Vaapi(_) => "vaapi",
            Self::X264 => "x264",
        }
    }

    pub fn gpu(&self) -> Option<&HostDevice> {
        match self {
            Self::Nvenc(gpu) | Self::Vaapi(gpu) => Some(gpu),
            Self::X264 => None,
        }
    }
}

/// The supervisor's only message to the encoder.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub codec: Codec,
    pub sandbox: SandboxStatus,
    pub trial: Endpoint<Trial, ()>,
    pub streams: Endpoint<(), NewStream>,
}

/// Whether the codec has encoded a few pictures, or why not.
#[derive(Serialize, Deserialize)]
pub struct Trial(pub Result<(), String>);

/// What the supervisor has chosen for the console's videos.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    /// Counts the offers to one console.
    pub number: u64,
    pub info: EncoderInfo,
    /// The way to the encoder. Without it, the console uses OpenH264.
    pub streams: Option<Endpoint<NewStream, ()>>,
}

/// Opens a stream, which lasts for as long as its channel.
#[derive(Serialize, Deserialize)]
pub struct NewStream {
    pub layout: Nv12,
    /// A sealed file, which holds the picture while an [`Encode`] waits for its answer.
    pub picture: Fd,
    pub channel: Endpoint<Encoded, Encode>,
}

/// Asks for the stream's next frame.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Encode {
    /// A change of it makes a key frame, since libavcodec can change it in no other way.
    pub quantizer: u8,
    pub must_be_key: bool,
}

/// One frame in Annex B, or why there is none.
#[derive(Serialize, Deserialize)]
pub enum Encoded {
    Frame(#[serde(with = "serde_bytes")] Vec<u8>),
    /// The codec cannot take this stream, as happens for its size or beyond a GPU's number of streams.
    Refused(String),
    Failed(String),
}

/// Makes a file for one picture, whose length no process can change.
pub fn picture_file(layout: Nv12) -> io::Result<File> {
    virtgpud_memory::sealed_file("video", layout.bytes() as u64)
}

impl Message for Setup {}
impl Message for Trial {}
impl Message for NewStream {}
impl Message for Encode {}
impl Message for Encoded {
    const MAX_BYTES: usize = crate::limits::MAX_ENCODED_FRAME_BYTES;
}
