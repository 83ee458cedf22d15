//! A PulseAudio server for one viewer, and what is played on it.

use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tempfile::TempDir;

use super::audio::{Audio, RATE};
use super::{Process, wait_until};

/// Each piece, with the time at which its end was heard.
type Pieces = Vec<(Instant, Vec<u8>)>;

pub struct Speakers {
    _programs: [Process; 2],
    folder: TempDir,
    heard: Arc<Mutex<Pieces>>,
}

impl Speakers {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let command = |program: &str, options: &str| {
            let mut command = Command::new(program);
            command
                .args(options.split(' '))
                .env("HOME", folder.path())
                .env("XDG_RUNTIME_DIR", folder.path());
            command.env("DBUS_SESSION_BUS_ADDRESS", "disabled:").stderr(Stdio::null());
            command
        };
        let socket = folder.path().join("socket");
        let server = Process::start(
            command(
                "pulseaudio",
                "-n --exit-idle-time=-1 --disable-shm --realtime=no --high-priority=no",
            )
            .args(["-L", &format!("module-null-sink rate={RATE} format=s16le norewinds=1"), "-L"])
            .arg(format!(
                "module-native-protocol-unix auth-anonymous=1 socket={}",
                socket.display()
            )),
        );
        wait_until("PulseAudio listens", || socket.exists());
        let options = format!(
            "--device=null.monitor --rate={RATE} --format=s16le --latency-msec=10 --server"
        );
        let mut recorder =
            Process::start(command("parec", &options).arg(&socket).stdout(Stdio::piped()));

        let (mut output, heard) =
            (recorder.0.stdout.take().unwrap(), Arc::<Mutex<Pieces>>::default());
        let pieces = heard.clone();
        std::thread::spawn(move || {
            let mut buffer = [0; 1 << 16];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                pieces.lock().unwrap().push((Instant::now(), buffer[..length].to_vec()));
            }
        });
        wait_until("silence is recorded", || !heard.lock().unwrap().is_empty());
        Self { _programs: [recorder, server], folder, heard }
    }

    /// Has a program play here.
    pub fn connect<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("PULSE_SERVER", self.folder.path().join("socket"))
    }

    pub fn forget(&self) {
        self.heard.lock().unwrap().clear();
    }

    pub fn heard(&self) -> Audio {
        let pieces = self.heard.lock().unwrap();
        Audio::from_bytes(
            RATE,
            &Vec::from_iter(pieces.iter().flat_map(|piece| piece.1.iter().copied())),
        )
    }

    /// When the piece with the first loud sample was heard.
    pub fn onset(&self) -> Option<Instant> {
        let is_loud = |bytes: &[u8]| !Audio::from_bytes(RATE, bytes).loud_part().is_empty();
        self.heard.lock().unwrap().iter().find(|piece| is_loud(&piece.1)).map(|piece| piece.0)
    }
}
