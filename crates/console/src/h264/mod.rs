//! H.264 in the baseline profile, as Annex B, for viewers and recordings.
//!
//! A stream comes from the encoder's `program` while there is one that works, and else from the `built_in` OpenH264.
//! It changes from one to the other with a key frame.

mod built_in;
pub mod nal;
mod program;

use std::io;
use std::sync::Arc;

use log::info;
use virtgpud_screen::{Size, YuvCanvas};

pub use self::built_in::OpenH264;
use self::program::{Fault, Remote};
use crate::encoders::{Encoders, Program};

/// One H.264 stream of a fixed size.
pub struct Encoder {
    encoders: Arc<Encoders>,
    size: Size,
    /// The program that was on offer at the last frame.
    program: Option<Arc<Program>>,
    /// The stream in that program, unless it has failed.
    remote: Option<Remote>,
    /// It lasts for as long as it makes every frame.
    built_in: Option<OpenH264>,
    must_be_key: bool,
}

impl Encoder {
    /// Both sides of `size` must be even, and it may be at most 3840x2160, one way up or the other.
    pub fn new(encoders: Arc<Encoders>, size: Size) -> Self {
        Self { encoders, size, program: None, remote: None, built_in: None, must_be_key: false }
    }

    /// Makes the next frame a key frame.
    pub fn force_key_frame(&mut self) {
        self.must_be_key = true;
    }

    /// Encodes one frame, and may wait for another process to do so. The first is a key frame.
    ///
    /// `quantizer` goes from 12, which is nearly exact, to 51. `paint` paints the picture.
    pub fn encode(&mut self, quantizer: u8, paint: impl Fn(YuvCanvas)) -> io::Result<Vec<u8>> {
        let must_be_key = std::mem::take(&mut self.must_be_key);
        self.follow_offer();
        if let Some(remote) = &mut self.remote {
            match remote.encode(quantizer, must_be_key, &paint) {
                Ok(frame) => {
                    self.built_in = None;
                    return Ok(frame);
                }
                Err(fault) => self.fall_back(fault),
            }
        }
        let built_in = match &mut self.built_in {
            Some(built_in) => built_in,
            none => none.insert(OpenH264::new(self.size, quantizer)?),
        };
        built_in.encode(quantizer, must_be_key, paint)
    }

    /// Opens a stream in the program that is on offer, if that is a new one.
    fn follow_offer(&mut self) {
        let program = self.encoders.program();
        if program.as_ref().map(Arc::as_ptr) == self.program.as_ref().map(Arc::as_ptr) {
            return;
        }
        self.program = program;
        self.remote = None;
        match self.program.as_ref().map(|program| Remote::open(program, self.size)) {
            Some(Ok(remote)) => self.remote = Some(remote),
            Some(Err(fault)) => self.fall_back(fault),
            None => {}
        }
    }

    fn fall_back(&mut self, fault: Fault) {
        self.remote = None;
        match (fault, &self.program) {
            (Fault::OfStream(cause), _) => {
                info!("OpenH264 takes a video of {}: {cause}", self.size)
            }
            (Fault::OfProgram(cause), Some(program)) => self.encoders.give_up(program, cause),
            (Fault::OfProgram(_), None) => {}
        }
    }
}
