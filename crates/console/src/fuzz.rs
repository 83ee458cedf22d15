//! The console's fuzz targets: [`rfb`], [`agent`] and [`session`]. Each turns the fuzzer's bytes into
//! choices, and those into messages that are nearly right, so that it gets past the first check.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncWriteExt, DuplexStream, WriteHalf};
use virtgpud_fuzzing::Choices;
use virtgpud_ipc::console::{ClipboardPolicy, Options, Paste};
use virtgpud_ipc::input::SinkState;
use virtgpud_ipc::screens::{Answer, Event, Request};
use virtgpud_ipc::{Endpoint, screens};
use virtgpud_net::Peer;
use virtgpud_rfb::client::kind;
use virtgpud_rfb::encoding::*;
use virtgpud_screen::{
    CURSOR_SIZE, Cursor, CursorShape, Frame, Pixels, Rect, ResizeError, Screen, Size,
};

use super::agent::{Agent, Capabilities, Incoming};
use super::credentials::Security;
use super::device::Device;
use super::guest::Guest;
use super::input::{Input, Layout};
use super::resize::Resizer;
use super::screens::Screens;
use super::session::{Role, Sessions};
use super::sound::Sound;
use super::stream::Streamer;
use super::tasks::Tasks;
use super::vnc::{Applicant, Server};
pub use super::web::fuzz::session;

/// The encodings that the server knows, and the first of each range of levels.
const ENCODINGS: [i32; 20] = [
    RAW,
    COPY_RECT,
    ZLIB,
    TIGHT,
    ZRLE,
    H264,
    DESKTOP_SIZE,
    RELATIVE_POINTER,
    CURSOR,
    POINTER_MODE,
    SCANCODES,
    SOUND,
    LEDS,
    EXTENDED_DESKTOP_SIZE,
    FENCE,
    CONTINUOUS_UPDATES,
    ALPHA_CURSOR,
    QUALITY_0,
    COMPRESSION_0,
    EXTENDED_CLIPBOARD,
];

/// Feeds a viewer's bytes to the whole VNC server, while the screen changes.
pub fn rfb(bytes: &[u8]) {
    virtgpud_base::sync::block_on(serve(&mut Choices::new(bytes))).unwrap();
}

/// Feeds the guest agent's messages to their parser.
pub fn agent(bytes: &[u8]) {
    const CLIENT_PORT: u32 = 1;
    const PROTOCOL: u32 = 1;
    const MESSAGE_HEADER_BYTES: u32 = 20;
    let mut choose = Choices::new(bytes);
    let mut stream = Vec::new();
    while choose.has_more() {
        let kind = choose.below(16);
        let body = choose.bytes(40);
        let size = body.len() as u32;
        // A VDIChunkHeader, and then a VDAgentMessage, whose `opaque` is the two zeros.
        let mut header = [CLIENT_PORT, MESSAGE_HEADER_BYTES + size, PROTOCOL, kind, 0, 0, size];
        if choose.below(8) == 7 {
            header[choose.below(7) as usize] = choose.word();
        }
        stream.extend([bytemuck::cast_slice(&header), body].concat());
    }
    let mut rest = &stream[..];
    let mut agent = Capabilities::default();
    while let Some(Ok((message, length))) = Incoming::read(&mut rest, agent).now_or_never() {
        assert!(length + rest.len() < stream.len());
        if let Incoming::Announce { capabilities, .. } = message {
            agent = capabilities;
        }
    }
}

/// Options of a console, some of them chosen by the fuzzer.
pub(super) fn options(choose: &mut Choices) -> Options {
    Options {
        name: None,
        layout: "de".parse().unwrap(),
        type_delay: Duration::ZERO,
        prefers_qmp: false,
        view_only: choose.below(8) == 7,
        paste: choose.pick(&[Paste::Hotkey, Paste::Immediate]),
        clipboard: ClipboardPolicy::Both,
        head_layout: None,
        replugs: false,
        requires_tls: false,
        web_origins: Vec::new(),
    }
}

/// A guest with one head, and as yet no input devices and no sound card.
pub(super) fn guest(options: &Options, tasks: &mut Tasks) -> anyhow::Result<Guest> {
    let (near, far) = virtgpud_ipc::pair()?;
    let device = Device::connect(near, tempfile::tempfile()?, None, tasks)?;
    tasks.spawn(take_any_mode(far));
    let screens = device.screens().clone();
    let modes = vec![Some(Size::new(100, 70))];
    screens.set_layout(screens::Layout { modes, ..Default::default() });
    screens.publish(0, Screen::default(), u64::MAX);

    let input = Input::new(screens, Layout::builtin(&options.layout).unwrap(), options);
    let agent = Agent::new(false, options.clipboard);
    let resizer = Resizer::new(device.clone(), agent.clone(), false);
    Ok(Guest {
        device,
        input,
        agent,
        resizer,
        sound: None,
        microphone: None,
        downloads: None,
        qmp: None,
    })
}

async fn serve(choose: &mut Choices<'_>) -> anyhow::Result<()> {
    let options = options(choose);
    let mut tasks = Tasks::new();
    let guest = guest(&options, &mut tasks)?;
    let (near, far) = virtgpud_ipc::pair()?;
    let mut sink = far.split();
    let mut with_keyboard = SinkState::default();
    with_keyboard.devices[0].is_listening = true;
    sink.0.send_blocking(&with_keyboard)?;
    guest.input.connect(near, None, &mut tasks).await?;

    let screens = guest.device.screens().clone();
    let (near, _card) = virtgpud_ipc::pair()?;
    let sound = Some(Sound::connect(near, &mut tasks)?.0);
    let sessions = Sessions::new(Guest { sound, ..guest }, &options);
    let server = Server::new(sessions.clone(), Streamer::new(1, Default::default())?);
    let (viewer, stream) = tokio::io::duplex(1 << 16);
    let (mut reader, writer) = tokio::io::split(viewer);
    let applicant = Applicant { peer: Peer::default(), head: 0, role: Role::Operator };
    let security = Security::default();
    let mut nowhere = tokio::io::sink();
    let permit = sessions.admit(Peer::default(), true).unwrap();
    let _ = tokio::join!(
        server.serve(Box::new(stream), applicant, &security, permit),
        tokio::io::copy(&mut reader, &mut nowhere),
        act(choose, &screens, writer),
    );
    assert!(sessions.viewers().is_empty());
    Ok(())
}

/// Plays the device, which agrees to every resize to a valid mode.
async fn take_any_mode(console: Endpoint<Event, Request>) -> std::io::Result<()> {
    let (events, mut requests) = console.split_async()?;
    loop {
        if let Request::Resize { size, .. } = requests.receive().await? {
            let outcome = if size.is_mode() { Ok(()) } else { Err(ResizeError::Size) };
            events.post(&Event::Answer(Answer::Resized(outcome)));
        }
    }
}

/// Plays the viewer's side of the handshake, and then sends messages and changes the screen by turns.
async fn act(
    choose: &mut Choices<'_>,
    screens: &Screens,
    mut viewer: WriteHalf<DuplexStream>,
) -> std::io::Result<()> {
    let greetings =
        [&b"RFB 003.008\n\x01\x01"[..], b"RFB 003.007\n\x01\0", b"RFB 003.003\n\0", b""];
    viewer.write_all(choose.pick(&greetings)).await?;
    while choose.has_more() {
        if choose.below(3) == 0 {
            change_screen(choose, screens);
        } else {
            viewer.write_all(&message(choose)).await?;
        }
        for _ in 0..3 {
            tokio::task::yield_now().await;
        }
    }
    viewer.shutdown().await
}

/// Turns the head off, changes its cursor or its size, or draws on it.
fn change_screen(choose: &mut Choices, screens: &Screens) {
    let mut screen = screens.screen(0);
    let frame = screen.frame.as_deref().cloned();
    match (choose.below(10), frame) {
        (0, _) => screen.frame = None,
        (1, _) => {
            let pixels = vec![choose.word(); CURSOR_SIZE.area()];
            let shape = Arc::new(CursorShape { pixels, hot_x: choose.below(64), hot_y: 0 });
            let (x, y) = (choose.word().cast_signed(), choose.word().cast_signed().wrapping_neg());
            screen.cursor = Some(Cursor { shape, x, y });
        }
        (2, _) | (_, None) => {
            let size = Size::new(1 + choose.below(200), 1 + choose.below(200));
            screen.frame = Some(Frame::solid(size, 0).into());
        }
        // Noise with few colours or many, which moves up with `top` as a scrolled page does.
        (_, Some(mut frame)) => {
            let Size { width, height } = frame.size();
            let top = choose.below(40);
            let mask = choose.pick(&[0xff_ffff, 1, 15, 0x1ff]);
            let area = Rect::new(0, 0, width, height - choose.pick(&[0, height / 2]));
            let noise = |index: u32| index.wrapping_mul(0x9e37_79b9) >> 8 & mask;
            let pixels: Vec<_> = (top * width..).take(area.area()).map(noise).collect();
            frame.update(area, Pixels::packed(&pixels, width));
            screen.frame = Some(frame.into());
        }
    }
    screens.publish(0, screen, u64::MAX);
}

/// A viewer's message of the right shape, which is then perhaps spoilt.
fn message(choose: &mut Choices) -> Vec<u8> {
    let shorts = |choose: &mut Choices, count| -> Vec<u8> {
        choose.words(count).into_iter().flat_map(|word| (word as u16).to_be_bytes()).collect()
    };
    let flag = choose.below(2) as u8;
    let bytes = match choose.below(15) {
        0 => {
            let (bits, max, step) = choose.pick(&[(32, 255, 8), (16, 31, 5), (8, 3, 2)]);
            let true_colour = choose.below(2) as u8;
            let header = [kind::SET_PIXEL_FORMAT, 0, 0, 0, bits, 24, flag, true_colour];
            let maxima = [0, max, 0, max, 0, max];
            let shifts = [0, step, 2 * step, 0, 0, 0];
            [&header[..], &maxima, &shifts].concat()
        }
        1 | 2 => {
            let count = choose.below(12) as u8;
            let encoding = |_| choose.pick(&ENCODINGS) + choose.pick(&[0, 0, 0, 0, 5, 9]);
            [kind::SET_ENCODINGS, 0, 0, count]
                .into_iter()
                .chain((0..count).map(encoding).flat_map(i32::to_be_bytes))
                .collect()
        }
        3..6 => {
            let kinds = [kind::UPDATE_REQUEST, kind::UPDATE_REQUEST, kind::CONTINUOUS_UPDATES];
            // The area is 256 by 256, which covers the whole screen.
            vec![choose.pick(&kinds), flag, 0, 0, 0, 0, 1, 0, 1, 0]
        }
        6 => {
            let kinds = [kind::UPDATE_REQUEST, kind::CONTINUOUS_UPDATES];
            [vec![choose.pick(&kinds), flag], shorts(choose, 4)].concat()
        }
        7 => {
            // Ctrl, Alt, V, M, Escape and no key, or the keysym next to one of those.
            let keysym =
                choose.pick(&[0xffe3, 0xffe9, 0x76, 0x6d, 0xff1b, 0]) ^ choose.pick(&[0, 0, 1]);
            [[kind::KEY_EVENT, flag, 0, 0], u32::to_be_bytes(keysym)].concat()
        }
        8 => [vec![kind::POINTER_EVENT, choose.word() as u8], shorts(choose, 2)].concat(),
        9 => {
            let text = choose.bytes(40);
            let length = text.len() as i32 * choose.pick(&[1, -1]);
            [&[kind::CUT_TEXT, 0, 0, 0], &length.to_be_bytes(), text].concat()
        }
        10 => vec![kind::FENCE, 0, 0, 0, flag << 7, 0, 0, choose.below(8) as u8, 0],
        11 => [vec![kind::SET_DESKTOP_SIZE, 0], shorts(choose, 2), vec![0, 0]].concat(),
        12 => [vec![kind::QEMU, kind::QEMU_KEY_EVENT, 0, flag], shorts(choose, 4)].concat(),
        13 => [
            vec![
                kind::QEMU,
                kind::QEMU_AUDIO,
                0,
                choose.below(3) as u8,
                choose.below(6) as u8,
                1 + flag,
            ],
            shorts(choose, 2),
        ]
        .concat(),
        _ => choose.bytes(24).to_vec(),
    };
    choose.spoil(bytes)
}

#[cfg(test)]
mod tests {
    use virtgpud_fuzzing::try_random_inputs;

    #[test]
    fn agent() {
        try_random_inputs(super::agent);
    }

    #[test]
    fn rfb() {
        try_random_inputs(super::rfb);
    }

    #[test]
    fn session() {
        try_random_inputs(super::session);
    }
}
