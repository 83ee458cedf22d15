//! `virtgpud send`

use std::fs::{self, File};
use std::io::Read;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use super::{Agent, XFER_DATA, XFER_START, XFER_STATUS, run_beside, start};
use crate::support::{Process, figure, stderr, stdout};
use crate::vmm::words_of;

impl Agent {
    /// Answers the next offer with `status`, and returns its id and its description.
    pub fn answer_offer(&mut self, status: u32) -> (u32, String) {
        let mut offer = self.expect(XFER_START);
        let id = words_of(&offer)[0];
        self.send(XFER_STATUS, &[id, status], &[]);
        (id, String::from_utf8(offer.split_off(4)).unwrap())
    }

    fn take_piece(&mut self, id: u32) -> Vec<u8> {
        let mut piece = self.expect(XFER_DATA);
        assert_eq!(words_of(&piece[..12]), [id, piece.len() as u32 - 12, 0]);
        piece.split_off(12)
    }

    /// Takes `length` bytes of a file.
    pub fn take_data(&mut self, id: u32, length: usize) -> Vec<u8> {
        let mut data = self.take_piece(id);
        while data.len() < length {
            data.extend(self.take_piece(id));
        }
        data
    }

    pub fn report_saved(&mut self, id: u32) {
        self.send(XFER_STATUS, &[id, 3], &[]);
    }

    #[track_caller]
    pub fn expect_cancel(&mut self, id: u32) {
        let end = std::iter::repeat_with(|| self.receive().unwrap()).find(|it| it.0 != XFER_DATA);
        assert_eq!(end.map(|end| (end.0, words_of(&end.1))), Some((XFER_STATUS, vec![id, 1])));
    }
}

#[test]
fn a_large_file_is_streamed_with_a_progress_bar() {
    const BYTES: u64 = 200 << 20;
    let (backend, mut agent) = start("");
    File::create(backend.path("disk.img")).unwrap().set_len(BYTES).unwrap();
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let terminal = openpt(flags).unwrap();
    unlockpt(&terminal).unwrap();
    let mut sender = Process::start(
        backend
            .command(&["send", "disk.img"])
            .env("TERM", "xterm")
            .stderr(ioctl_tiocgptpeer(&terminal, flags).unwrap()),
    );
    let shown = std::thread::spawn(move || {
        let mut shown = Vec::new();
        // A terminal ends with an error.
        let _ = File::from(terminal).read_to_end(&mut shown);
        String::from_utf8(shown).unwrap()
    });

    let (id, description) = agent.answer_offer(0);
    assert_eq!(description, format!("[vdagent-file-xfer]\nname=disk.img\nsize={BYTES}\n\0"));
    let mut received = 0;
    while received < BYTES {
        received += agent.take_piece(id).len() as u64;
    }
    assert_eq!(received, BYTES);
    for process in [sender.0.id(), backend.child("console")] {
        assert!(figure(process, "VmHWM") < 64 << 10);
    }
    agent.report_saved(id);
    assert!(sender.wait().success());
    let shown = shown.join().unwrap();
    assert!(shown.contains("disk.img") && shown.contains("200.00 MiB of 200.00 MiB"), "{shown}");
}

#[test]
fn a_name_stays_text_and_a_bad_one_sends_nothing() {
    let (backend, mut agent) = start("");
    for name in [r" a&size=1 \n", "line\nsize=1"] {
        fs::write(backend.path(name), "").unwrap();
    }
    for (arguments, reason) in [
        (&["send", "line\nsize=1"][..], "control character"),
        (&["send", "log", "missing"], "cannot send missing"),
        (&["send", "log", "."], "is a folder"),
        (&["send", "/dev/zero"], "no plain file"),
    ] {
        assert!(stderr(backend.run(arguments), 1).contains(reason), "{arguments:?}");
    }
    stdout(run_beside(&backend, &["send", r"./ a&size=1 \n"], || {
        let (id, description) = agent.answer_offer(0);
        assert!(description.ends_with("\nname=\\sa&size=1 \\\\n\nsize=0\n\0"), "{description}");
        assert_eq!(agent.take_piece(id), b"");
        agent.report_saved(id);
    }));
}

#[test]
fn a_transfer_that_either_side_gives_up_is_reported_to_the_other() {
    let (backend, mut agent) = start("");
    File::create(backend.path("file")).unwrap().set_len(1 << 30).unwrap();
    for (status, reason) in
        [(4, "too full"), (5, "locked"), (7, "no folder"), (2, "journal"), (3, "journal")]
    {
        let refused = run_beside(&backend, &["send", "file"], || _ = agent.answer_offer(status));
        assert!(stderr(refused, 1).contains(reason));
    }

    let sender = Process::start(&mut backend.command(&["send", "file"]));
    let (id, _) = agent.answer_offer(0);
    drop(sender);
    agent.expect_cancel(id);

    let failed = run_beside(&backend, &["send", "file"], || {
        let (id, _) = agent.answer_offer(0);
        agent.take_piece(id);
        agent.send(XFER_STATUS, &[id, 4], &[]);
    });
    assert!(stderr(failed, 1).contains("too full"));
    let mut agent = Agent::connect(&backend);
    let cut_off = run_beside(&backend, &["send", "file"], move || _ = agent.answer_offer(0));
    assert!(stderr(cut_off, 1).contains("has left"));
}

#[test]
fn a_file_that_claims_a_wrong_size_arrives_whole() {
    let (backend, mut agent) = start("");
    for path in ["/proc/version", "/sys/devices/system/cpu/possible"] {
        let contents = fs::read(path).unwrap();
        stdout(run_beside(&backend, &["send", path], || {
            let (id, description) = agent.answer_offer(0);
            assert!(description.contains(&format!("size={}\n", contents.len())), "{description}");
            assert_eq!(agent.take_data(id, contents.len()), contents);
            agent.report_saved(id);
        }));
    }
}
