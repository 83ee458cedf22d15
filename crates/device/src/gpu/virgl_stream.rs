//! The little that the device reads of a virgl command stream before the renderer runs it.

use virtgpud_ipc::renderer::Texture;

use super::error::{Error, Result};

const VIRGL_CCMD_NOP: u32 = 0;
/// The command that describes a blob, just before the guest creates that.
const VIRGL_CCMD_PIPE_RESOURCE_CREATE: u32 = 48;
/// A command begins with a word that has its opcode in the low byte, and in the upper half the
/// number of words that follow.
const OPCODE_MASK: u32 = 0xff;
const LENGTH_SHIFT: u32 = 16;

/// An OpenGL buffer that the guest is about to create as a host blob.
#[derive(Clone, Copy)]
pub struct BlobBuffer {
    pub blob_id: u32,
    pub buffer: Texture,
}

/// Checks the framing of a stream, which the renderer would run up to the fault. Also takes out the
/// descriptions of blobs, for which the renderer would allocate behind the device's back.
pub fn take_blob_buffers(mut stream: &mut [u32]) -> Result<Vec<BlobBuffer>> {
    let mut buffers = Vec::new();
    while let Some((header, rest)) = stream.split_first_mut() {
        let (body, next_commands) = rest
            .split_at_mut_checked((*header >> LENGTH_SHIFT) as usize)
            .ok_or(Error::Parameter("the stream ends inside a command"))?;
        if *header & OPCODE_MASK == VIRGL_CCMD_PIPE_RESOURCE_CREATE {
            buffers.push(parse_blob_buffer(body)?);
            *header = *header & !OPCODE_MASK | VIRGL_CCMD_NOP;
        }
        stream = next_commands;
    }
    Ok(buffers)
}

fn parse_blob_buffer(body: &[u32]) -> Result<BlobBuffer> {
    // The flags ask for storage that can stay mapped, which an imported blob has anyway.
    let &[Texture::PIPE_BUFFER, format, bind, width, 1, 1, 1, 0, 0, _flags, blob_id] = body else {
        return Err(Error::Parameter("the stream describes a blob that is not a plain buffer"));
    };
    Ok(BlobBuffer { blob_id, buffer: Texture::buffer(format, bind, width) })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CREATE: [u32; 12] = [11 << 16 | 48, 0, 64, 16, 4096, 1, 1, 1, 0, 0, 6, 77];

    #[test]
    fn the_description_of_a_blob_leaves_the_stream() {
        // The first command's body only looks like a header.
        let mut stream = [&[1 << 16 | 7, 48][..], &CREATE, &[9]].concat();
        let mut expected = stream.clone();
        expected[2] = 11 << 16;

        let buffers = take_blob_buffers(&mut stream).unwrap();
        let found: Vec<_> = buffers.iter().map(|it| (it.blob_id, it.buffer.size.width)).collect();
        assert_eq!(found, [(77, 4096)]);
        assert_eq!(stream, expected);
    }

    #[test]
    fn a_cut_command_and_a_blob_that_is_a_texture_are_refused() {
        assert!(take_blob_buffers(&mut CREATE[..11].to_vec()).is_err());
        let mut texture = CREATE;
        texture[1] = 2;
        assert!(take_blob_buffers(&mut texture).is_err());
    }
}
