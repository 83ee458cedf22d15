//! The fuzz target for the records of a saved VM, with valid checksums, as anyone can make them.

use futures_util::FutureExt;
use rustix::fs::{MemfdFlags, memfd_create};
use virtgpud_fuzzing::Choices;

use super::{Error, Ram, Reader, Writer};

/// Reads records. One that is accepted must come out the same when it is written and read again.
pub fn records(bytes: &[u8]) {
    let choose = &mut Choices::new(bytes);
    load_block(choose);
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file);
    let count = 1 + choose.below(4);
    for _ in 0..count {
        let (kind, most) = (choose.below(12), choose.pick(&[4, 8, 200]));
        writer.write_body(kind, choose.bytes(most)).now_or_never().unwrap().unwrap();
    }
    let mut reader = Reader::new(&file[..]);
    for _ in 0..count {
        let record = match reader.read().now_or_never().unwrap() {
            Ok(record) => record,
            Err(failure) => return assert!(matches!(failure, Error::Damaged | Error::Failed(_))),
        };
        let mut copy = Vec::new();
        Writer::new(&mut copy).write(&record).now_or_never().unwrap().unwrap();
        assert_eq!(Reader::new(&copy[..]).read().now_or_never().unwrap().unwrap(), record);
    }
}

/// No `Memory` record may write past the end of the memory.
fn load_block(choose: &mut Choices) {
    const RAM_BYTES: u64 = 8 << 12;
    let file = std::fs::File::from(memfd_create("ram", MemfdFlags::CLOEXEC).unwrap());
    file.set_len(RAM_BYTES).unwrap();
    let ram = Ram::new(file).unwrap();
    let head = [0; 2].map(|_| u64::from(choose.word()) << choose.pick(&[0, 12, 32]));
    let pages = vec![1; (choose.below(4) as usize) << 12];
    let outcome = ram.load(&[head.map(u64::to_le_bytes).as_flattened(), &pages].concat());
    assert!(matches!(outcome, Ok(()) | Err(Error::Damaged)));
    assert_eq!(ram.file().metadata().unwrap().len(), RAM_BYTES);
}

#[cfg(test)]
mod tests {
    #[test]
    fn records() {
        virtgpud_fuzzing::try_random_inputs(super::records);
    }
}
