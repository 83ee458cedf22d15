//! At each step of a migration, the link is cut or a process is killed. The VM then runs in one place at most, and
//! none of it is lost.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Stdio;

use rustix::process::Signal;

use super::{QEMU, UNIX, await_migration, check_load, start_load};
use crate::harness::Guest;
use crate::saving::own_vm;
use crate::support::{Process, family, signal, stdout, wait_until};

/// A record, at which the fault comes before it is passed on.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    FirstTextures,
    FirstMemory,
    /// The guest is paused by now.
    LastTextures,
    Rest,
    Loaded,
    Run,
    Arrived,
}

const STEPS: [Step; 7] = {
    use Step::*;
    [FirstTextures, FirstMemory, LastTextures, Rest, Loaded, Run, Arrived]
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Cut,
    /// `virtgpud migrate` is killed.
    Command,
    /// The process of this name is killed at the sender.
    Here(&'static str),
    /// The same at the receiver.
    There(&'static str),
}

const VITAL_PROCESSES: [&str; 2] = ["--vfio-user", "device"];

impl Fault {
    fn ends_senders_backend(self) -> bool {
        matches!(self, Self::Here(name) if VITAL_PROCESSES.contains(&name))
    }
}

/// Passes records on, and calls `at_step` before each that is a step. The link is cut if that returns false.
fn pass_on(mut from: &UnixStream, mut to: &UnixStream, at_step: impl Fn(Step) -> bool) {
    let mut head = [0; 16];
    let mut is_open = from.read_exact(&mut head).is_ok() && to.write_all(&head).is_ok();
    let mut readies = 0;
    while is_open && from.read_exact(&mut head).is_ok() {
        let [kind, length, ..]: [u32; 4] = bytemuck::cast(head);
        let mut body = vec![0; length as usize];
        readies += u32::from(kind == 8);
        let step = match (kind, length, readies) {
            (2, 1.., _) => Some(Step::FirstTextures),
            (3, ..) => Some(Step::FirstMemory),
            (2, 0, _) => Some(Step::LastTextures),
            (4, ..) => Some(Step::Rest),
            (8, _, 2) => Some(Step::Loaded),
            (9, ..) => Some(Step::Run),
            (5, _, 2) => Some(Step::Arrived),
            _ => None,
        };
        is_open = from.read_exact(&mut body).is_ok()
            && step.is_none_or(&at_step)
            && to.write_all(&[&head[..], &body].concat()).is_ok();
    }
    // What is on its way in the other direction may still arrive, unless the link was cut.
    let _ = to.shutdown(Shutdown::Write);
    let _ = from.shutdown(if is_open { Shutdown::Read } else { Shutdown::Both });
}

/// Kills the first process below a launcher whose command line has `name`, and waits for its end.
fn kill(launcher: u32, name: &str) {
    let line =
        |pid: &u32| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let victim = match name {
        "launcher" => launcher,
        _ => family(launcher).into_iter().skip(1).find(|pid| line(pid).contains(name)).expect(name),
    };
    signal(victim, Signal::KILL);
    wait_until("it has ended", || line(&victim).is_empty());
}

/// Migrates with one fault. Returns the guest, wherever it runs then.
fn migrate_with(mut guest: Guest, step: Step, fault: Fault) -> Guest {
    eprintln!("{fault:?} at {step:?}");
    let mut target = await_migration(own_vm(QEMU), UNIX);
    let _ = std::fs::remove_file(guest.backend.path("link.sock"));
    let listener = UnixListener::bind(guest.backend.path("link.sock")).unwrap();
    let mut migrate = guest.backend.command(&["migrate", "unix:link.sock"]);
    let mut migrate = Process::start(migrate.stderr(Stdio::null()));
    let sender = listener.accept().unwrap().0;
    let receiver = UnixStream::connect(target.backend.path("incoming.sock")).unwrap();
    let [command, here, there] =
        [&migrate, &guest.backend.process, &target.backend.process].map(|it| it.0.id());
    let struck = std::sync::Once::new();
    let at_step = |reached| {
        if reached != step {
            return true;
        }
        struck.call_once(|| match fault {
            Fault::Cut => {
                [&sender, &receiver].iter().for_each(|it| drop(it.shutdown(Shutdown::Both)))
            }
            Fault::Command => signal(command, Signal::KILL),
            Fault::Here(name) => kill(here, name),
            Fault::There(name) => kill(there, name),
        });
        fault != Fault::Cut
    };
    std::thread::scope(|scope| {
        scope.spawn(|| pass_on(&sender, &receiver, at_step));
        pass_on(&receiver, &sender, at_step);
    });
    assert!(struck.is_completed());
    let has_moved = migrate.wait().success();
    if fault.ends_senders_backend() {
        // Nobody listens there any more.
        let _ = std::fs::remove_file(guest.backend.path("control.sock"));
    }

    let is_over = |target: &mut crate::support::Backend| {
        target.log().contains("the VM has arrived") || !target.process.is_running()
    };
    wait_until("the receiver is done", || is_over(&mut target.backend));
    if target.backend.process.is_running() {
        assert!(has_moved || matches!(step, Step::Run | Step::Arrived));
        // The command may have seen the receiver's last record, which a dead backend cannot act on.
        if !has_moved || fault.ends_senders_backend() {
            if fault.ends_senders_backend() {
                guest.wait_for_launcher("the backend ended");
            }
            assert_eq!(guest.qmp("query-status")["running"], false);
            guest.qmp("quit");
        }
        assert_eq!(guest.backend.process.wait().success(), !fault.ends_senders_backend());
        return target.connect();
    }
    assert!(!has_moved);
    // From here on the sender cannot know whether the receiver was told to run the VM.
    let may_be_in_doubt =
        matches!(step, Step::Run | Step::Arrived) || (step == Step::Loaded && fault != Fault::Cut);
    if may_be_in_doubt && !fault.ends_senders_backend() {
        wait_until("it is resumed", || guest.backend.run(&["resume"]).status.success());
    }
    wait_until("it runs", || guest.qmp("query-status")["running"] == true);
    guest
}

fn try_each(faults: &[Fault], steps: &[Step]) {
    let mut guest = own_vm(QEMU).boot();
    start_load(&mut guest);
    for &fault in faults {
        for &step in steps {
            guest = migrate_with(guest, step, fault);
            check_load(&mut guest);
        }
    }
    stdout(guest.backend.run(&["save", "--keep-running", "still-savable.vm"]));
}

#[test]
#[cfg_attr(not(feature = "virgl"), ignore = "built without 3D")]
fn a_link_is_cut_at_each_step() {
    try_each(&[Fault::Cut], &STEPS);
}

#[test]
#[ignore = "long; run scripts/test long"]
fn a_process_of_the_sender_is_killed_at_each_step() {
    try_each(&[Fault::Command, Fault::Here("console")], &STEPS);
}

/// The VM loses its display, as at any other time, but not its work. It must not go on here once it may run there.
#[test]
#[ignore = "long; run scripts/test long"]
fn the_senders_backend_is_killed_at_each_step() {
    // The device's death reaches the supervisor only after a while, so it is not tried at the last steps.
    for (name, steps) in VITAL_PROCESSES.into_iter().zip([&STEPS[..], &STEPS[..2]]) {
        // Our registers are being read at that step, and QEMU 11.1 aborts if we die with a request unread.
        for &step in steps.iter().filter(|&&step| step != Step::LastTextures) {
            let mut guest = own_vm(QEMU).boot();
            guest.run("echo unsaved >/tmp/work");
            let mut guest = migrate_with(guest, step, Fault::Here(name));
            assert_eq!(guest.run("cat /tmp/work"), "unsaved");
        }
    }
}

/// Once the receiver has been told to run the VM, to kill its processes is to kill the VM, as at any later time.
#[test]
#[ignore = "long; run scripts/test long"]
fn a_process_of_the_receiver_is_killed_at_each_step() {
    let victims = ["launcher", "--vfio-user", "device", "console", "qemu-system"];
    try_each(&victims.map(Fault::There), &STEPS[..5]);
}
