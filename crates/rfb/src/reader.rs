//! Reading big-endian fields from bytes that may not all have arrived.

use virtgpud_screen::{Rect, Size};

use crate::ParseError;

/// Why a [`Reader`] has stopped before the end of a message.
pub enum Stop {
    Incomplete,
    Malformed(ParseError),
}

impl From<ParseError> for Stop {
    fn from(error: ParseError) -> Self {
        Self::Malformed(error)
    }
}

/// Takes what `read` reads off the front of `bytes`. Unless that succeeds, `bytes` stays as it is.
pub fn parse<'a, T>(
    bytes: &mut &'a [u8],
    read: impl FnOnce(&mut Reader<'a>) -> Result<T, Stop>,
) -> Result<Option<T>, ParseError> {
    let mut reader = Reader { rest: bytes };
    match read(&mut reader) {
        Ok(value) => {
            *bytes = reader.rest;
            Ok(Some(value))
        }
        Err(Stop::Incomplete) => Ok(None),
        Err(Stop::Malformed(error)) => Err(error),
    }
}

/// A cursor over the bytes that have arrived.
pub struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Stop> {
        self.rest.split_off(..length).ok_or(Stop::Incomplete)
    }

    pub fn skip(&mut self, length: usize) -> Result<(), Stop> {
        self.take(length).map(drop)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Stop> {
        self.take(N)?.try_into().map_err(|_| Stop::Incomplete)
    }

    pub fn u8(&mut self) -> Result<u8, Stop> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16, Stop> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Stop> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32, Stop> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn size(&mut self) -> Result<Size, Stop> {
        let width = self.u16()?.into();
        let height = self.u16()?.into();
        Ok(Size { width, height })
    }

    pub fn rect(&mut self) -> Result<Rect, Stop> {
        let x = self.u16()?.into();
        let y = self.u16()?.into();
        Ok(Rect { x, y, ..self.size()?.rect() })
    }
}
