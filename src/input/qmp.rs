//! Input through QEMU's own keyboard and tablet, for firmware and installers that have no
//! virtio-input driver. QEMU connects to us as the client of a QMP socket.

use std::io;
use std::sync::Arc;

use log::{info, warn};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::virtio::{AXIS_X, BUTTONS, WHEEL};
use super::{Event, Input, Port, keys};
use crate::limits::{MAX_QMP_LINE, QMP_KEY_GAP, QMP_RETRY};
use crate::net::{Listener, Stream};

/// Serves one QEMU at a time. We read only after a command, so the next one's arrival may be the
/// first sign that the last has gone.
pub async fn serve(listener: Listener, input: Arc<Input>) -> io::Result<()> {
    let ports = [&*input.keyboard, &*input.tablet];
    let mut arrived = None;
    loop {
        let stream = match arrived.take() {
            Some(stream) => stream,
            None => listener.accept().await.0,
        };
        tokio::select! {
            Err(error) = serve_one(stream, ports) => warn!("lost QEMU's QMP socket: {error}"),
            (stream, _) = listener.accept() => arrived = Some(stream),
        }
        ports.iter().for_each(|port| port.reset());
    }
}

async fn serve_one(stream: Stream, ports: [&Port; 2]) -> io::Result<()> {
    let mut qmp = Qmp(BufReader::new(stream));
    qmp.call("qmp_capabilities", json!({})).await?;
    info!("input goes through QEMU's QMP socket");
    ports.iter().for_each(|port| port.set_listening(true));
    let qmp = Mutex::new(qmp);
    tokio::try_join!(deliver(ports[0], &qmp), deliver(ports[1], &qmp)).map(drop)
}

async fn deliver(port: &Port, qmp: &Mutex<Qmp>) -> io::Result<()> {
    loop {
        let report = port.next().await;
        for group in report.events.split(|event| *event == Event::Sync) {
            let events: Vec<_> = group.iter().copied().flat_map(translate).collect();
            // QEMU refuses input while the VM is paused, and a release must not be lost.
            while !events.is_empty()
                && qmp.lock().await.call("input-send-event", json!({ "events": events })).await?
                    == Answer::Paused
            {
                sleep(QMP_RETRY).await;
            }
            if matches!(group, [Event::Key(..)]) {
                sleep(QMP_KEY_GAP).await;
            }
        }
        sleep(report.gap).await;
    }
}

fn translate(event: Event) -> Vec<Value> {
    let button =
        |name: &str, down: bool| json!({ "type": "btn", "data": { "button": name, "down": down } });
    match event {
        Event::Key(code, down) => match BUTTONS.iter().position(|&button| button == code) {
            Some(index) => vec![button(["left", "middle", "right", "side"][index], down)],
            None => keys::to_scancode(code)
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

struct Qmp(BufReader<Stream>);

#[derive(PartialEq, Eq)]
enum Answer {
    Done,
    Paused,
}

impl Qmp {
    async fn call(&mut self, command: &str, arguments: Value) -> io::Result<Answer> {
        self.0
            .write_all(json!({ "execute": command, "arguments": arguments }).to_string().as_bytes())
            .await?;
        loop {
            let mut line = Vec::new();
            if (&mut self.0).take(MAX_QMP_LINE).read_until(b'\n', &mut line).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let message: Value = serde_json::from_slice(&line)?;
            match message["error"]["desc"].as_str() {
                Some(error) if error.contains("not running") => return Ok(Answer::Paused),
                Some(error) => warn!("QEMU refused input: {error}"),
                // The greeting, or an event.
                None if message.get("return").is_none() => continue,
                None => {}
            }
            return Ok(Answer::Done);
        }
    }
}
