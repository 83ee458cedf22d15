//! Replies and errors as they go on the wire.

use super::request::{FLAG_FENCE, FLAG_RING_INDEX, HEADER_BYTES, Header};
use crate::display::Modes;
use crate::limits::MAX_HEADS;
use crate::render::RenderError;

/// A refused request. It has changed nothing.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Unspecified(&'static str),
    #[error("{0}")]
    OutOfMemory(&'static str),
    #[error("there is no head {0}")]
    Scanout(u32),
    #[error("resource {0} {1}")]
    Resource(u32, &'static str),
    #[error("context {0} {1}")]
    Context(u32, &'static str),
    #[error("{0}")]
    Parameter(&'static str),
    #[error("the renderer refused it: {0}")]
    Renderer(#[from] RenderError),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub enum Reply {
    Done,
    DisplayInfo(Modes),
    CapsetInfo { id: u32, latest_version: u32, size: u32 },
    Capset(Vec<u8>),
    Edid(Vec<u8>),
    MapInfo { caching: u32 },
}

const EDID_FIELD_BYTES: usize = 1024;

impl Reply {
    /// The whole reply to `request`, unless it would exceed the `room` that the guest gave it.
    pub fn encode(&self, request: &Header, room: usize) -> Result<Vec<u8>> {
        let mut bytes = header(self.code(), request);
        let mut words = |words: &[u32]| bytes.extend_from_slice(bytemuck::cast_slice(words));
        match self {
            // The command has run by now. A driver that left no room wants no answer.
            Self::Done => return Ok(bytes),
            Self::DisplayInfo(modes) => {
                let mut x = 0;
                for head in 0..MAX_HEADS {
                    match modes.get(head).copied().flatten() {
                        Some(size) => {
                            words(&[x, 0, size.width, size.height, 1, 0]);
                            x += size.width;
                        }
                        None => words(&[0; 6]),
                    }
                }
            }
            Self::CapsetInfo { id, latest_version, size } => {
                words(&[*id, *latest_version, *size, 0])
            }
            Self::MapInfo { caching } => words(&[*caching, 0]),
            Self::Capset(data) => bytes.extend_from_slice(data),
            Self::Edid(edid) => {
                words(&[edid.len() as u32, 0]);
                bytes.extend_from_slice(edid);
                bytes.resize(bytes.len() - edid.len() + EDID_FIELD_BYTES, 0);
            }
        }
        if bytes.len() > room {
            return Err(Error::Parameter("the buffer for the reply is too small"));
        }
        Ok(bytes)
    }

    fn code(&self) -> u32 {
        match self {
            Self::Done => 0x1100,
            Self::DisplayInfo(_) => 0x1101,
            Self::CapsetInfo { .. } => 0x1102,
            Self::Capset(_) => 0x1103,
            Self::Edid(_) => 0x1104,
            Self::MapInfo { .. } => 0x1106,
        }
    }
}

impl Error {
    pub fn encode(&self, request: &Header) -> Vec<u8> {
        let code = match self {
            Self::Unspecified(_) => 0x1200,
            Self::OutOfMemory(_) => 0x1201,
            Self::Scanout(_) => 0x1202,
            Self::Resource(..) => 0x1203,
            Self::Context(..) => 0x1204,
            Self::Parameter(_) | Self::Renderer(_) => 0x1205,
        };
        header(code, request)
    }
}

/// Errors echo the fence too: Linux signals a fence only from the reply, and waits without limit.
fn header(code: u32, request: &Header) -> Vec<u8> {
    let echo = if request.is_fenced() { *request } else { Header::default() };
    let mut bytes = Vec::with_capacity(HEADER_BYTES);
    bytes.extend(code.to_le_bytes());
    bytes.extend((echo.flags & (FLAG_FENCE | FLAG_RING_INDEX)).to_le_bytes());
    bytes.extend(echo.fence.to_le_bytes());
    bytes.extend(echo.context.to_le_bytes());
    bytes.extend([echo.ring, 0, 0, 0]);
    bytes
}
