//! The fuzz target for the executor's messages, which come from an untrusted guest.

use virtgpud_fuzzing::Choices;

use super::protocol::Header;

/// Parses messages. One that is accepted must come out the same when it is encoded and parsed again.
pub fn executor(bytes: &[u8]) {
    let choose = &mut Choices::new(bytes);
    while choose.has_more() {
        // The letters are those that start the fields of a request, and two from a terminal's size.
        let field = |_| [&[choose.pick(b"afetbr1 ")], choose.bytes(6)].concat();
        let body = (0..3).map(field).collect::<Vec<_>>()[..choose.below(4) as usize].join(&0);
        let header = bytemuck::cast([choose.word(), choose.below(16), choose.word()]);
        if let Ok(header) = Header::parse(header)
            && let [Ok(message), Ok(twin)] = [body.clone(), body].map(|body| header.message(body))
        {
            let written = twin.encode(header.command);
            let (header, body) = written.split_first_chunk().unwrap();
            assert_eq!(Header::parse(*header).unwrap().message(body.into()).unwrap(), message);
        }
    }
}

#[cfg(test)]
mod tests {
    use virtgpud_fuzzing::try_random_inputs;

    #[test]
    fn executor() {
        try_random_inputs(super::executor);
    }
}
