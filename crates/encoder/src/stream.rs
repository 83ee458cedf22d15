//! One H.264 stream: a picture goes in, and its frame comes out at once.

use anyhow::{Context, Result};
use ffmpeg_next::encoder::video;
use ffmpeg_next::{Packet, picture};
use virtgpud_ipc::encoder::{Codec, Encode, Encoded, NewStream};
use virtgpud_ipc::renderer::{HostDevice, Route};

use crate::picture::Picture;
use crate::{codec, vaapi};

pub struct Stream {
    codec: Codec,
    picture: Picture,
    /// The open encoder, and its quantizer.
    open: Option<(video::Encoder, u8)>,
    frames: i64,
}

/// Answers the console's requests for one stream, until it closes the channel.
pub fn serve(codec: Codec, NewStream { layout, picture, channel }: NewStream) -> Result<()> {
    let (mut answers, mut requests) = channel.split();
    let mut stream = Stream::new(codec, Picture::map(&picture.0.into(), layout)?);
    loop {
        let answer = match stream.encode(requests.receive_blocking()?) {
            Ok(frame) => Encoded::Frame(frame),
            Err(cause) if stream.open.is_none() => Encoded::Refused(format!("{cause:#}")),
            Err(cause) => Encoded::Failed(format!("{cause:#}")),
        };
        answers.send_blocking(&answer)?;
    }
}

impl Stream {
    pub fn new(codec: Codec, picture: Picture) -> Self {
        Self { codec, picture, open: None, frames: 0 }
    }

    /// Encodes what the picture holds now.
    pub fn encode(&mut self, Encode { quantizer, must_be_key }: Encode) -> Result<Vec<u8>> {
        self.open.take_if(|(_, opened_with)| *opened_with != quantizer);
        let (encoder, _) = match &mut self.open {
            Some(open) => open,
            closed => closed.insert((open(&self.codec, &self.picture, quantizer)?, quantizer)),
        };
        let mut frame = vaapi::upload(encoder, self.picture.frame()?)?;
        frame.set_pts(Some(self.frames));
        self.frames += 1;
        if must_be_key {
            frame.set_kind(picture::Type::I);
        }
        encoder.send_frame(&frame).context("it takes no picture")?;
        let mut packet = Packet::empty();
        encoder.receive_packet(&mut packet).context("it gives no frame for a picture")?;
        Ok(packet.data().unwrap_or_default().to_vec())
    }
}

fn open(codec: &Codec, picture: &Picture, quantizer: u8) -> Result<video::Encoder> {
    let mut encoder = codec::configure(codec, picture.size(), quantizer)?;
    if let Codec::Vaapi(HostDevice { route: Route::Node(node), .. }) = codec {
        vaapi::add_surfaces(&mut encoder, node)?;
    }
    encoder.open().with_context(|| format!("it does not open for {}", picture.size()))
}
