//! What a console or a renderer that has been taken over can send to the other processes.

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use virtgpud_fuzzing::Choices;
use virtgpud_ipc::input::Inbox;
use virtgpud_ipc::{Endpoint, Message};
use virtgpud_screen::Size;

use super::rig::Rig;
use crate::display::serve_console;

pub fn messages(bytes: &[u8]) {
    let choose = &mut Choices::new(bytes);
    match choose.below(8) {
        0 => parse::<virtgpud_ipc::renderer::Event>(choose),
        1 => parse::<virtgpud_ipc::console::Request>(choose),
        2 => parse::<virtgpud_ipc::qmp::Command>(choose),
        3 => {
            let (inbox, (console, _open)) = (Inbox::default(), channel(choose));
            virtgpud_base::sync::block_on(async { Ok(inbox.serve(console).await) }).unwrap();
            inbox.release_keys();
        }
        _ => {
            let (mut rig, (console, _open)) = (Rig::take(false), channel(choose));
            let serving = async { Ok(serve_console(console, &rig.gpu, &*rig.function).await) };
            virtgpud_base::sync::block_on(serving).unwrap();
            (0..2).for_each(|head| _ = rig.gpu.set_mode(head, Some(Size::new(128, 96))));
            rig.check_recovery();
        }
    }
}

fn parse<T: Message>(choose: &mut Choices) {
    let (channel, _open) = channel::<(), T>(choose);
    let mut receiver = channel.split().1;
    while receiver.receive_blocking().is_ok() {}
}

/// It has messages of about the right shape in it, and then its end. A message is a variant and its
/// fields, each of which postcard writes as a number of seven bits a byte.
fn channel<Out, In>(choose: &mut Choices) -> (Endpoint<Out, In>, UnixStream) {
    let mut stream = Vec::new();
    // More answers than this could fill the socket, which nobody reads.
    for _ in 0..32 {
        let (variant, count) = (choose.below(16), choose.below(7));
        let fields = [vec![variant], choose.words(count), vec![0; 8]].concat();
        let body: Vec<u8> = fields.iter().flat_map(|it| postcard::to_stdvec(it).unwrap()).collect();
        let length = if choose.below(64) == 63 { choose.word() } else { body.len() as u32 };
        stream.extend([&length.to_ne_bytes(), &body[..]].concat());
    }
    holding(&stream)
}

fn holding<Out, In>(stream: &[u8]) -> (Endpoint<Out, In>, UnixStream) {
    let (near, mut far) = UnixStream::pair().unwrap();
    far.write_all(stream).and_then(|()| far.shutdown(Shutdown::Write)).unwrap();
    (std::os::fd::OwnedFd::from(near).into(), far)
}

#[cfg(test)]
mod tests {
    use virtgpud_ipc::screens::Request;

    use super::*;

    #[test]
    fn a_console_that_names_a_missing_head_is_dropped() {
        let rig = Rig::take(false);
        for head in [rig.gpu.monitors().count(), 154, usize::MAX] {
            for request in [
                Request::Watch { head, is_watched: true },
                Request::Capture { head },
                Request::Taken { head, weight: 1 },
                Request::OpenTap { tap: 0, head },
                Request::Resize { head, size: Size::new(640, 480), is_kept: true },
                Request::Plug { head, size: None },
                Request::Unplug { head, is_brief: true },
            ] {
                let body = postcard::to_stdvec(&request).unwrap();
                let (console, _open) =
                    holding(&[&(body.len() as u32).to_ne_bytes(), &body[..]].concat());
                let serving = async { Ok(serve_console(console, &rig.gpu, &*rig.function).await) };
                let error = virtgpud_base::sync::block_on(serving).unwrap();
                assert!(error.to_string().contains("a head that does not exist"), "{error}");
            }
        }
    }
}
