//! Input through QEMU's own keyboard and tablet, for firmware and installers that have no
//! virtio-input driver. QEMU connects to us as the client of a QMP socket.
//!
//! QMP does not tell the lock lights, so we count the presses of the lock keys since the last reset.

use std::io;
use std::sync::Arc;

use log::{info, warn};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tokio::sync::{Mutex, mpsc};
use tokio::time::sleep;

use crate::evdev::{
    AXIS_X, BUTTONS, Event, KEY_CAPSLOCK, KEY_NUMLOCK, KEY_SCROLLLOCK, Kind, Leds, WHEEL,
    to_scancode,
};
use crate::ipc::input::{Inbox, InputDevice};
use crate::limits::{MAX_QMP_LINE, QMP_DEVICE_POLL, QMP_KEY_GAP, QMP_RETRY};
use crate::net::{BoundSocket, Listener, Share, Stream};

/// Serves one QEMU at a time: the one that came last.
pub async fn serve((socket, input): (BoundSocket, Arc<Inbox>)) -> io::Result<()> {
    let listener = Listener::new(socket, Share::default())?;
    let mut arrived = None;
    loop {
        let stream = match arrived.take() {
            Some(stream) => stream,
            None => listener.accept().await.0,
        };
        tokio::select! {
            Err(error) = serve_one(stream, &input) => match error.kind() {
                io::ErrorKind::UnexpectedEof => info!("QEMU has closed its QMP socket"),
                _ => warn!("lost QEMU's QMP socket: {error}"),
            },
            (stream, _) = listener.accept() => arrived = Some(stream),
        }
        input.device(Kind::Keyboard).reset();
        input.device(Kind::Tablet).reset();
        input.change_leds(|leds| *leds = Leds::default());
    }
}

async fn serve_one(stream: Stream, input: &Arc<Inbox>) -> io::Result<()> {
    let ((reader, writer), (sender, answers)) = (tokio::io::split(stream), mpsc::channel(1));
    let qmp = Qmp { line: Mutex::new((writer, answers)), input };
    let work = async {
        qmp.call("qmp_capabilities", json!({})).await?;
        info!("input goes through QEMU's QMP socket");
        tokio::try_join!(
            qmp.drive(input.device(Kind::Keyboard)),
            qmp.drive(input.device(Kind::Tablet))
        )
    };
    tokio::try_join!(listen(reader, sender, input), work).map(drop)
}

enum Answer {
    Done(Value),
    /// QEMU takes no input while the VM is paused.
    Paused,
    Refused(String),
}

async fn listen(
    reader: ReadHalf<Stream>,
    answers: mpsc::Sender<Answer>,
    input: &Arc<Inbox>,
) -> io::Result<()> {
    let mut reader = BufReader::new(reader);
    loop {
        let mut line = Vec::new();
        if (&mut reader).take(MAX_QMP_LINE).read_until(b'\n', &mut line).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let message: Value = serde_json::from_slice(&line)?;
        if message["event"] == "RESET" {
            input.change_leds(|leds| *leds = Leds::default());
        }
        let answer = match (message["error"]["desc"].as_str(), message.get("return")) {
            (Some(error), _) if error.contains("not running") => Answer::Paused,
            (Some(error), _) => Answer::Refused(error.into()),
            (None, Some(value)) => Answer::Done(value.clone()),
            (None, None) => continue,
        };
        answers.send(answer).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
    }
}

struct Qmp<'a> {
    /// Locked from a command to its answer.
    line: Mutex<(WriteHalf<Stream>, mpsc::Receiver<Answer>)>,
    input: &'a Inbox,
}

impl Qmp<'_> {
    async fn call(&self, command: &str, arguments: Value) -> io::Result<Answer> {
        let (writer, answers) = &mut *self.line.lock().await;
        let request = json!({ "execute": command, "arguments": arguments });
        writer.write_all(request.to_string().as_bytes()).await?;
        answers.recv().await.ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    /// Delivers the reports for a device for as long as QEMU has such a one, which may be plugged in
    /// and out.
    async fn drive(&self, device: InputDevice) -> io::Result<()> {
        let mut is_found = false;
        loop {
            if !is_found {
                let has_device = self.has_device(device.kind).await?;
                is_found = has_device == Some(true);
                if has_device == Some(false) { device.reset() } else { device.set_listening(true) }
            }
            tokio::select! {
                report = device.next() => if !self.deliver(report).await? {
                    device.reset();
                    is_found = false;
                },
                () = sleep(QMP_DEVICE_POLL), if !is_found => {}
            }
        }
    }

    /// `None` while a pause keeps us from knowing.
    async fn has_device(&self, kind: Kind) -> io::Result<Option<bool>> {
        // Nothing lists keyboards, so we release a key that none of them has.
        let key = json!({ "down": false, "key": { "type": "qcode", "data": "unmapped" } });
        let events = json!({ "events": [{ "type": "key", "data": key }] });
        let answer = match kind {
            Kind::Keyboard => self.call("input-send-event", events).await?,
            _ => self.call("query-mice", json!({})).await?,
        };
        Ok(match answer {
            Answer::Done(Value::Array(mice)) => {
                Some(mice.iter().any(|mouse| mouse["absolute"] == true))
            }
            Answer::Done(_) => Some(true),
            Answer::Refused(_) => Some(false),
            Answer::Paused => None,
        })
    }

    /// Returns whether QEMU took all of it.
    async fn deliver(&self, report: Vec<Event>) -> io::Result<bool> {
        for group in report.split(|event| *event == Event::Sync) {
            let events: Vec<_> = group.iter().copied().flat_map(translate).collect();
            while !events.is_empty() {
                match self.call("input-send-event", json!({ "events": events })).await? {
                    Answer::Done(_) => break,
                    // A release must not be lost.
                    Answer::Paused => sleep(QMP_RETRY).await,
                    Answer::Refused(reason) => {
                        warn!("QEMU refused input: {reason}");
                        return Ok(false);
                    }
                }
            }
            if let [Event::Key(key, down)] = *group {
                self.input.change_leds(|leds| match key {
                    KEY_CAPSLOCK => leds.caps ^= down,
                    KEY_NUMLOCK => leds.num ^= down,
                    KEY_SCROLLLOCK => leds.scroll ^= down,
                    _ => {}
                });
                sleep(QMP_KEY_GAP).await;
            }
        }
        Ok(true)
    }
}

fn translate(event: Event) -> Vec<Value> {
    let button =
        |name: &str, down: bool| json!({ "type": "btn", "data": { "button": name, "down": down } });
    match event {
        Event::Key(code, down) => match BUTTONS.iter().position(|&button| button == code) {
            Some(index) => vec![button(["left", "middle", "right", "side"][index], down)],
            None => to_scancode(code)
                .map(|number| json!({ "type": "key", "data": { "down": down, "key": { "type": "number", "data": number } } }))
                .into_iter()
                .collect(),
        },
        Event::Absolute(axis, value) => {
            vec![json!({ "type": "abs", "data": { "axis": if axis == AXIS_X { "x" } else { "y" }, "value": value } })]
        }
        Event::Relative(wheel, value) => {
            let names = if wheel == WHEEL { ["wheel-down", "wheel-up"] } else { ["wheel-left", "wheel-right"] };
            [true, false].map(|down| button(names[usize::from(value > 0)], down)).into()
        }
        Event::Sync => Vec::new(),
    }
}
