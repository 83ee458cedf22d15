//! A fuzz target: the messages of two pages at once, into a guest whose drivers come and go.

use std::sync::Arc;

use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::yield_now;
use virtgpud_fuzzing::Choices;
use virtgpud_ipc::console::Options;
use virtgpud_viewer::Pastes;

use super::Controls;
use crate::fuzz::{guest, options};
use crate::input::fuzz::Drivers;
use crate::session::{Role, Sessions};
use crate::tasks::Tasks;

pub fn session(bytes: &[u8]) {
    virtgpud_base::sync::block_on(serve(&mut Choices::new(bytes))).unwrap();
}

async fn serve(choose: &mut Choices<'_>) -> anyhow::Result<()> {
    let options = Options { view_only: false, ..options(choose) };
    let mut tasks = Tasks::new();
    let guest = guest(&options, &mut tasks)?;
    let mut drivers = Drivers::start(&guest.input);
    let control = Sessions::new(guest.clone(), &options).grant(Role::Operator).control()?.clone();
    let pastes = Arc::<Pastes>::default();
    let (page, mut events) = mpsc::channel(1);
    let open = || Controls::new(control.clone(), pastes.clone(), page.clone());
    let mut pages = [open(), open()];
    while choose.has_more() {
        let controls = &mut pages[choose.below(2) as usize];
        match choose.below(16) {
            0..3 => drivers.read(),
            3..5 => yield_now().await,
            14 => drivers.reset(choose.below(6) as usize, choose.below(4) > 0),
            _ => match serde_json::from_slice(&message(choose)) {
                Ok(request) => controls.handle(request),
                Err(_) => *controls = open(),
            },
        }
        let _ = events.try_recv();
    }
    drop(pages);
    drop(control);
    // The pages' tasks let go of the input devices once they notice that they were aborted.
    while Arc::strong_count(&guest.input) > 1 {
        yield_now().await;
    }
    drivers.read_to_end(&guest.input).await;
    assert_eq!(drivers.held(), [0; 0], "the pages have left, and these are down");
    Ok(())
}

/// A request that has the fields of every kind, and is then perhaps spoilt.
fn message(choose: &mut Choices) -> Vec<u8> {
    let kinds = [
        "key",
        "key",
        "key",
        "text",
        "point",
        "slide",
        "type",
        "stopTyping",
        "recall",
        "power",
        "pen",
        "touch",
        "gamepad",
    ];
    // Escape, Ctrl, both Shifts, Alt, AltGr, Caps Lock and A.
    let scancodes = [0x01, 0x1d, 0x2a, 0x36, 0x38, 0xb8, 0x3a, 0x1e, choose.word()];
    let any_text = String::from_utf8_lossy(choose.bytes(8));
    let kind = choose.pick(&kinds);
    let mut number = || choose.pick(&[0.0, 0.5, 1.0, -1.0, 90.0, 1e300, -1e300]);
    let numbers = [(); 18].map(|()| number());
    let spot = json!({ "head": choose.below(8) / 7, "across": numbers[0], "down": numbers[1] });
    let [is_eraser, button] = [(); 2].map(|()| choose.below(2) == 0);
    let pose = json!({
        "spot": spot, "pressure": numbers[2], "tilt": numbers[3..5], "isEraser": is_eraser, "buttons": [button, true],
    });
    let finger = |id| json!({ "id": id, "spot": spot });
    let fingers: Vec<_> =
        (0..choose.below(12)).map(|_| choose.below(3).checked_sub(1).map(finger)).collect();
    let message = json!({
        "kind": kind,
        "pose": (choose.below(4) > 0).then_some(pose),
        "fingers": fingers,
        "axes": numbers[..choose.below(6) as usize],
        "scancode": choose.pick(&scancodes),
        "down": choose.below(3) > 0,
        "text": choose.pick(&["a", "A@", "ê\r\n", "€É", &any_text]),
        "head": choose.below(8) / 7,
        "x": choose.word().cast_signed(),
        "y": choose.word().cast_signed(),
        "buttons": if kind == "gamepad" { json!(numbers) } else { json!(choose.word()) },
        "id": choose.word(),
        "action": choose.pick(&["button", "reset"]),
    });
    choose.spoil(message.to_string().into_bytes())
}
