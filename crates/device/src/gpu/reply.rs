//! Replies and errors as they go on the wire.

use virtgpud_screen::Modes;
use virtgpud_screen::limits::MAX_HEADS;

use super::error::{Error, Result};
use super::request::Header;
use super::spec::*;

/// The answer to a command that has worked.
pub enum Reply {
    Done,
    DisplayInfo(Modes),
    CapsetInfo { id: u32, latest_version: u32, size: u32 },
    Capset(Vec<u8>),
    Edid(Vec<u8>),
    MapInfo { caching: u32 },
}

/// The size of the `edid` field in `struct virtio_gpu_resp_edid`.
const EDID_FIELD_BYTES: usize = 1024;
const PADDING: u32 = 0;

impl Reply {
    /// The whole reply to `request`, unless it would exceed the `room` that the guest gave it.
    pub fn encode(&self, request: &Header, room: usize) -> Result<Vec<u8>> {
        let mut bytes = header(self.code(), request);
        match self {
            // The command has run by now. A driver that left no room wants no answer.
            Self::Done => return Ok(bytes),
            Self::DisplayInfo(modes) => push_displays(&mut bytes, modes),
            Self::CapsetInfo { id, latest_version, size } => {
                push_words(&mut bytes, &[*id, *latest_version, *size, PADDING])
            }
            Self::MapInfo { caching } => push_words(&mut bytes, &[*caching, PADDING]),
            Self::Capset(data) => bytes.extend_from_slice(data),
            Self::Edid(edid) => {
                push_words(&mut bytes, &[edid.len() as u32, PADDING]);
                let end = bytes.len() + EDID_FIELD_BYTES;
                bytes.extend_from_slice(edid);
                bytes.resize(end, 0);
            }
        }
        if bytes.len() > room {
            return Err(Error::Parameter("the buffer for the reply is too small"));
        }
        Ok(bytes)
    }

    fn code(&self) -> u32 {
        match self {
            Self::Done => RESP_OK_NODATA,
            Self::DisplayInfo(_) => RESP_OK_DISPLAY_INFO,
            Self::CapsetInfo { .. } => RESP_OK_CAPSET_INFO,
            Self::Capset(_) => RESP_OK_CAPSET,
            Self::Edid(_) => RESP_OK_EDID,
            Self::MapInfo { .. } => RESP_OK_MAP_INFO,
        }
    }
}

impl Error {
    /// The whole reply that refuses `request` for this reason.
    pub fn encode(&self, request: &Header) -> Vec<u8> {
        let code = match self {
            Self::Unspecified(_) => RESP_ERR_UNSPEC,
            Self::OutOfMemory(_) | Self::RendererMemory(_) => RESP_ERR_OUT_OF_MEMORY,
            Self::Scanout(_) => RESP_ERR_INVALID_SCANOUT_ID,
            Self::Resource(..) => RESP_ERR_INVALID_RESOURCE_ID,
            Self::Context(..) => RESP_ERR_INVALID_CONTEXT_ID,
            Self::Parameter(_)
            | Self::Texture(_)
            | Self::CutShort(_)
            | Self::Stream(_)
            | Self::Renderer(_) => RESP_ERR_INVALID_PARAMETER,
        };
        header(code, request)
    }
}

/// The header of a reply. Errors echo the fence too: Linux signals a fence only from the reply, and
/// waits without limit.
fn header(code: u32, request: &Header) -> Vec<u8> {
    let echo = if request.is_fenced() { *request } else { Header::default() };
    let mut bytes = Vec::with_capacity(HEADER_BYTES);
    bytes.extend(code.to_le_bytes());
    bytes.extend((echo.flags & (FLAG_FENCE | FLAG_INFO_RING_IDX)).to_le_bytes());
    bytes.extend(echo.fence.to_le_bytes());
    bytes.extend(echo.context.to_le_bytes());
    bytes.extend([echo.ring, 0, 0, 0]);
    bytes
}

/// Adds a `struct virtio_gpu_display_one` for each head. The monitors stand side by side.
fn push_displays(bytes: &mut Vec<u8>, modes: &Modes) {
    const ENABLED: u32 = 1;
    const NO_FLAGS: u32 = 0;
    let mut x = 0;
    for head in 0..MAX_HEADS {
        match modes.get(head).copied().flatten() {
            Some(size) => {
                push_words(bytes, &[x, 0, size.width, size.height, ENABLED, NO_FLAGS]);
                x += size.width;
            }
            None => push_words(bytes, &[0; 6]),
        }
    }
}

fn push_words(bytes: &mut Vec<u8>, words: &[u32]) {
    bytes.extend_from_slice(bytemuck::cast_slice(words));
}
