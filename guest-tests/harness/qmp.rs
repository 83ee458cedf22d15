//! QEMU's machine protocol.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

pub struct Qmp(BufReader<UnixStream>);

impl Qmp {
    pub fn new(socket: UnixStream) -> Self {
        let mut qmp = Self(BufReader::new(socket));
        qmp.call("qmp_capabilities", json!({})).unwrap();
        qmp
    }

    pub fn connect(path: &std::path::Path) -> Self {
        Self::new(crate::support::eventually(|| {
            UnixStream::connect(path).map_err(|cause| cause.to_string())
        }))
    }

    pub fn call(&mut self, command: &str, arguments: Value) -> Result<Value, String> {
        let request = json!({ "execute": command, "arguments": arguments });
        self.0.get_mut().write_all(request.to_string().as_bytes()).unwrap();
        loop {
            let mut line = String::new();
            assert_ne!(self.0.read_line(&mut line).expect("QEMU is frozen"), 0, "QEMU has exited");
            let message: Value = serde_json::from_str(&line).unwrap();
            if let Some(value) = message.get("return") {
                return Ok(value.clone());
            } else if let Some(error) = message.get("error") {
                return Err(format!("{command}: {error}"));
            }
        }
    }
}
