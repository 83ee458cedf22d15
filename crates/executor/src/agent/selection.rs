//! X11's clipboard, which is the selection named CLIPBOARD, by the conventions of the ICCCM.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use super::Kind;
use super::host::{Host, Message};
use super::x11::{ATOM, Atom, Connection, Event, NONE, Request, bytes_of, word};

/// The names under which programs offer each type of content, from the best on.
const FORMATS: [(Kind, &str); 3] = [
    (Kind::Text, "UTF8_STRING"),
    (Kind::Text, "text/plain;charset=utf-8"),
    (Kind::Png, "image/png"),
];
/// How long a program may take for each step of a transfer.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_TARGET_LIST_BYTES: usize = 64 << 10;

pub struct Selection {
    x11: Connection,
    formats: Vec<(Kind, Atom)>,
    /// The target that lists an owner's targets.
    targets: Atom,
    /// The type of a value that comes in pieces.
    incremental: Atom,
    /// The formats in which the owner offers the clipboard, be that the host or a program.
    offered: Vec<(Kind, Atom)>,
    /// The pastes that wait for the host's answer, in the order of their requests.
    pastes: VecDeque<Request>,
}

impl Selection {
    pub fn connect() -> io::Result<Self> {
        let mut x11 = Connection::open("CLIPBOARD")?;
        let formats = FORMATS.into_iter().map(|(kind, name)| Ok((kind, x11.atom(name)?)));
        let mut selection = Self {
            formats: formats.collect::<io::Result<_>>()?,
            targets: x11.atom("TARGETS")?,
            incremental: x11.atom("INCR")?,
            offered: Vec::new(),
            pastes: VecDeque::new(),
            x11,
        };
        selection.meet_new_host();
        Ok(selection)
    }

    /// Prepares for a host that knows neither what has been copied nor what it has been asked.
    pub fn meet_new_host(&mut self) {
        self.x11.events.push_back(Event::OwnerChanged);
        self.x11.events.extend(self.pastes.drain(..).map(Event::Request));
    }

    /// Owns the clipboard for the host, which offers these `kinds`.
    pub fn take(&mut self, kinds: Vec<Kind>) -> io::Result<()> {
        self.offered = self.formats.clone();
        self.offered.retain(|(kind, _)| kinds.contains(kind));
        self.x11.set_owner(self.x11.window)?;
        if std::env::var_os("WAYLAND_DISPLAY").is_some() {
            // Wayland's programs can paste only once weston has asked for the targets.
            let request = self.wait_for(|event| matches!(event, Event::Request(_)))?;
            self.x11.events.extend(request);
        }
        Ok(())
    }

    /// Leaves the clipboard empty, if the host owns it.
    pub fn give_up(&mut self) -> io::Result<()> {
        if self.x11.owner()? == self.x11.window {
            self.x11.set_owner(NONE)?;
        }
        Ok(())
    }

    /// Answers the oldest paste with the host's content.
    pub fn paste(&mut self, content: Option<(Kind, Vec<u8>)>) -> io::Result<()> {
        let Some(request) = self.pastes.pop_front() else { return Ok(()) };
        self.x11.answer(&request, content.as_ref().map(|(_, data)| (request.target, &data[..])))
    }

    /// What a program has copied, if it hands that over and it has no more than `limit` bytes.
    pub fn fetch(&mut self, kind: Kind, limit: usize) -> io::Result<Option<Vec<u8>>> {
        let format = self.offered.iter().find(|(its_kind, _)| *its_kind == kind).copied();
        match format {
            Some((_, target)) if self.x11.owner()? != self.x11.window => {
                self.convert(target, limit)
            }
            _ => Ok(None),
        }
    }

    /// Acts on all that has happened in the X server so far, and tells the host what concerns it.
    pub fn catch_up(&mut self, host: &mut Host) -> io::Result<()> {
        loop {
            let owner = self.x11.owner()?;
            let is_hosts = owner == self.x11.window;
            match self.x11.events.pop_front() {
                None => return Ok(()),
                Some(Event::OwnerChanged) if !is_hosts => {
                    self.offered = if owner == NONE { Vec::new() } else { self.ask_for_formats()? };
                    host.send(match owner {
                        NONE => Message::Release,
                        _ => Message::Grab(self.offered.iter().map(|&(kind, _)| kind).collect()),
                    })?;
                }
                Some(Event::Request(request)) if is_hosts => self.serve(request, host)?,
                Some(Event::Request(request)) => self.x11.answer(&request, None)?,
                Some(_) => {}
            }
        }
    }

    fn serve(&mut self, request: Request, host: &mut Host) -> io::Result<()> {
        if request.target == self.targets {
            let offered = self.offered.iter().map(|&(_, target)| target);
            let list: Vec<_> = offered.chain([self.targets]).collect();
            return self.x11.answer(&request, Some((ATOM, &bytes_of(&list))));
        }
        let Some(&(kind, _)) = self.offered.iter().find(|(_, it)| *it == request.target) else {
            return self.x11.answer(&request, None);
        };
        self.pastes.push_back(request);
        host.send(Message::Request(Some(kind)))
    }

    fn ask_for_formats(&mut self) -> io::Result<Vec<(Kind, Atom)>> {
        let list = self.convert(self.targets, MAX_TARGET_LIST_BYTES)?.unwrap_or_default();
        let is_listed = |target| list.chunks_exact(4).any(|atom| word(atom, 0) == target);
        Ok(self.formats.iter().copied().filter(|&(_, target)| is_listed(target)).collect())
    }

    /// Gets the selection from its owner, as `target`.
    fn convert(&mut self, target: Atom, limit: usize) -> io::Result<Option<Vec<u8>>> {
        self.x11.convert(target)?;
        let answer =
            self.wait_for(|it| matches!(it, Event::Answer { target: its, .. } if *its == target))?;
        if matches!(answer, None | Some(Event::Answer { property: NONE, .. })) {
            return Ok(None);
        }
        let (value_type, mut value) = self.x11.take_property(target, limit)?;
        if value_type == self.incremental {
            value.clear();
            // Each piece is written when the last has been deleted. An empty one ends the value.
            while value.len() <= limit {
                if self.wait_for(|event| matches!(event, Event::PropertyWritten))?.is_none() {
                    return Ok(None);
                }
                match self.x11.take_property(target, limit)? {
                    (NONE, _) => {}
                    (_, piece) if piece.is_empty() => break,
                    (_, piece) => value.extend(piece),
                }
            }
        }
        Ok((value.len() <= limit).then_some(value))
    }

    /// Takes the first event that `is_wanted`, if one comes within [`PATIENCE`]. The others stay queued.
    fn wait_for(&mut self, is_wanted: impl Fn(&Event) -> bool) -> io::Result<Option<Event>> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(index) = self.x11.events.iter().position(&is_wanted) {
                return Ok(self.x11.events.remove(index));
            }
            if !self.x11.wait(deadline)? {
                return Ok(None);
            }
        }
    }
}

impl AsFd for Selection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.x11.as_fd()
    }
}
