//! What a console or a renderer that has been taken over can send to the other processes.

use std::io::Write;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use virtgpud_base::sync::block_on;
use virtgpud_fuzzing::Choices;
use virtgpud_ipc::input::Inbox;
use virtgpud_ipc::{Endpoint, Message};

use super::rig::Rig;
use crate::console;
use crate::testing::gpu::{HEADS, MODE};

/// Fuzzes one of the channels between the processes.
pub fn messages(bytes: &[u8]) {
    let choose = &mut Choices::new(bytes);
    match choose.below(8) {
        0 => parse::<virtgpud_ipc::renderer::Event>(choose),
        1 => parse::<virtgpud_ipc::console::Request>(choose),
        2 => parse::<virtgpud_ipc::qmp::Command>(choose),
        3 => {
            let inbox = Inbox::default();
            let (console, _far_end) = channel(choose);
            block_on(async { Ok(inbox.serve(console).await) }).unwrap();
            inbox.release_keys();
        }
        _ => {
            let rig = Rig::take(false);
            let (console, _far_end) = channel(choose);
            let serving = async { Ok(console::serve(console, &rig.gpu, &*rig.transport).await) };
            block_on(serving).unwrap();
            // The next input shares this rig, and a reset leaves the monitors as they are.
            for head in 0..HEADS {
                let _ = rig.gpu.set_mode(head, Some(MODE));
            }
            rig.check_recovery();
        }
    }
}

/// Receives messages of type `T` until one is malformed, or there are no more.
fn parse<T: Message>(choose: &mut Choices) {
    let (channel, _far_end) = channel::<(), T>(choose);
    let mut receiver = channel.split().1;
    while receiver.receive_blocking().is_ok() {}
}

/// Makes a channel that holds messages of about the right shape, and then ends. A message is a
/// variant's number and its fields, each of which postcard writes as a number of seven bits a byte.
fn channel<Out, In>(choose: &mut Choices) -> (Endpoint<Out, In>, UnixStream) {
    let mut stream = Vec::new();
    // More answers than this could fill the socket, which nobody reads.
    for _ in 0..32 {
        let variant = choose.below(16);
        let count = choose.below(7);
        let fields = [vec![variant], choose.words(count), vec![0; 8]].concat();
        let body: Vec<u8> = fields.iter().flat_map(|it| postcard::to_stdvec(it).unwrap()).collect();
        let length = if choose.below(64) == 63 { choose.word() } else { body.len() as u32 };
        stream.extend([&length.to_ne_bytes(), &body[..]].concat());
    }
    channel_with(&stream)
}

/// Makes a channel that holds `stream`, and then ends. It takes answers while its far end is kept.
fn channel_with<Out, In>(stream: &[u8]) -> (Endpoint<Out, In>, UnixStream) {
    let (near, mut far) = UnixStream::pair().unwrap();
    far.write_all(stream).unwrap();
    far.shutdown(Shutdown::Write).unwrap();
    (OwnedFd::from(near).into(), far)
}

#[cfg(test)]
mod tests {
    use virtgpud_ipc::screens::Request;
    use virtgpud_screen::Size;

    use super::*;

    #[test]
    fn a_console_that_names_a_missing_head_is_dropped() {
        let rig = Rig::take(false);
        for head in [rig.gpu.monitors().count(), 154, usize::MAX] {
            for request in [
                Request::Watch { head, is_watched: true },
                Request::Video { head, area: None },
                Request::Capture { head },
                Request::Taken { head, weight: 1 },
                Request::OpenTap { tap: 0, head },
                Request::Resize { head, size: Size::new(640, 480), is_kept: true },
                Request::Plug { head, size: None },
                Request::Unplug { head, is_brief: true },
            ] {
                let body = postcard::to_stdvec(&request).unwrap();
                let (console, _far_end) =
                    channel_with(&[&(body.len() as u32).to_ne_bytes(), &body[..]].concat());
                let serving =
                    async { Ok(console::serve(console, &rig.gpu, &*rig.transport).await) };
                let error = block_on(serving).unwrap();
                assert!(error.to_string().contains("a head that does not exist"), "{error}");
            }
        }
    }
}
