//! The monitors that the guest believes are plugged in.

use std::sync::Mutex;

use tokio::sync::watch;
use virtgpud_base::sync::lock;
use virtgpud_screen::limits::MAX_HEADS;
use virtgpud_screen::{DEFAULT_MODE, Modes, Size};

pub struct Monitors {
    modes: watch::Sender<Modes>,
    /// What each had when it was unplugged.
    earlier_modes: Mutex<[Option<Size>; MAX_HEADS]>,
    /// The user chose no resolution, so QEMU's window decides.
    pub follows_window: bool,
    /// The guest is offered no mode but the preferred one.
    pub exact_mode: bool,
    pub refresh_rate: u32,
}

impl Monitors {
    /// The heads beyond those with a resolution begin unplugged.
    pub fn new(resolutions: &[Size], heads: usize, exact_mode: bool, refresh_rate: u32) -> Self {
        let follows_window = resolutions.is_empty();
        let sizes = if follows_window { &[DEFAULT_MODE] } else { resolutions };
        let modes = watch::Sender::new((0..heads).map(|head| sizes.get(head).copied()).collect());
        Self { modes, earlier_modes: Mutex::default(), follows_window, exact_mode, refresh_rate }
    }

    /// The number of heads, which never shrinks.
    pub fn count(&self) -> usize {
        self.modes.borrow().len()
    }

    pub fn modes(&self) -> Modes {
        self.modes.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Modes> {
        self.modes.subscribe()
    }

    /// `None` unplugs the monitor. Returns whether that was a change.
    pub fn set_mode(&self, head: usize, size: Option<Size>) -> bool {
        let last = self.last_mode(head);
        lock(&self.earlier_modes)[head] = Some(last);
        self.modes.send_if_modified(|modes| std::mem::replace(&mut modes[head], size) != size)
    }

    /// The mode that a head has, or had when it was last plugged in.
    pub fn last_mode(&self, head: usize) -> Size {
        self.modes.borrow()[head].or(lock(&self.earlier_modes)[head]).unwrap_or(DEFAULT_MODE)
    }

    /// Takes over the sizes of QEMU's windows. The first head stays plugged in whatever they say.
    pub fn follow(&self, windows: [Option<Size>; MAX_HEADS]) {
        let windows = windows.map(|size| size.filter(|size| size.is_mode()));
        let count = windows.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        self.modes.send_modify(|modes| {
            let first = windows[0].or(modes[0]);
            *modes = windows[..count.max(modes.len())].to_vec();
            modes[0] = first;
        });
    }
}
