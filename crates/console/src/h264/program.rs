//! A stream that the encoder's program makes. That program is trusted with nothing but the picture.

use std::io::{self, ErrorKind};

use memmap2::{MmapMut, MmapOptions};
use virtgpud_base::descriptor::Fd;
use virtgpud_ipc::encoder::{Encode, Encoded, NewStream, picture_file};
use virtgpud_ipc::{Receiver, Sender, is_hangup};
use virtgpud_screen::{Nv12, Size, YuvCanvas};

use super::nal;
use crate::encoders::Program;
use crate::limits::{ENCODER_DEADLINE, ENCODER_OPEN_DEADLINE};

pub struct Remote {
    layout: Nv12,
    picture: MmapMut,
    requests: Sender<Encode>,
    answers: Receiver<Encoded>,
    /// The quantizer of the last frame.
    quantizer: Option<u8>,
}

/// Why there is no frame.
pub enum Fault {
    /// Other streams may well work.
    OfStream(String),
    /// The words follow "the encoder".
    OfProgram(String),
}

impl Fault {
    fn of_channel(error: io::Error) -> Self {
        match error.kind() {
            // The supervisor sees the program's exit, and says what became of it.
            _ if is_hangup(&error) => Self::OfStream("the encoder has gone".into()),
            ErrorKind::TimedOut => Self::OfProgram("has stopped answering".into()),
            _ => Self::OfProgram(format!("failed: {error}")),
        }
    }

    fn of_ours(error: io::Error) -> Self {
        Self::OfStream(error.to_string())
    }
}

impl Remote {
    pub fn open(program: &Program, size: Size) -> Result<Self, Fault> {
        let layout = Nv12(size);
        let file = picture_file(layout).map_err(Fault::of_ours)?;
        #[allow(unsafe_code)]
        // SAFETY: the file cannot shrink. The program could write to it, but we never read it.
        let picture = unsafe { MmapOptions::new().len(layout.bytes()).map_mut(&file) }
            .map_err(Fault::of_ours)?;
        let (near, channel) = virtgpud_ipc::pair().map_err(Fault::of_ours)?;
        let stream = NewStream { layout, picture: Fd(file.into()), channel };
        program.open(&stream).map_err(Fault::of_channel)?;
        let (requests, answers) = near.split();
        Ok(Self { layout, picture, requests, answers, quantizer: None })
    }

    pub fn encode(
        &mut self,
        quantizer: u8,
        must_be_key: bool,
        paint: impl Fn(YuvCanvas),
    ) -> Result<Vec<u8>, Fault> {
        paint(YuvCanvas::new(self.layout, &mut self.picture));
        let opens = self.quantizer.replace(quantizer) != Some(quantizer);
        self.requests.queue(&Encode { quantizer, must_be_key }).map_err(Fault::of_ours)?;
        self.requests.flush().map_err(Fault::of_channel)?;
        let deadline = if opens { ENCODER_OPEN_DEADLINE } else { ENCODER_DEADLINE };
        match self.answers.receive_within(deadline).map_err(Fault::of_channel)? {
            Encoded::Refused(cause) => Err(Fault::OfStream(cause)),
            Encoded::Failed(cause) => Err(Fault::OfProgram(format!("failed: {cause}"))),
            Encoded::Frame(frame) if nal::units(&frame).next().is_none() => {
                Err(Fault::OfProgram("gave an empty frame".into()))
            }
            Encoded::Frame(frame) if (opens || must_be_key) && !nal::is_key(&frame) => {
                Err(Fault::OfProgram("gave no key frame".into()))
            }
            Encoded::Frame(frame) => Ok(frame),
        }
    }
}
