//! The monitors that the guest believes are plugged in.

use std::sync::Mutex;

use tokio::sync::watch;
use virtgpud_base::sync::lock;
use virtgpud_screen::limits::MAX_HEADS;
use virtgpud_screen::{DEFAULT_MODE, Modes, Size};

/// The monitor of each head, and the settings that go into its EDID.
pub struct Monitors {
    /// Each monitor's preferred mode, or `None` while it is unplugged.
    modes: watch::Sender<Modes>,
    /// The mode that each monitor had before its last change, for plugging it in again.
    earlier_modes: Mutex<[Option<Size>; MAX_HEADS]>,
    /// The user chose no resolution, so QEMU's window decides.
    pub follows_window: bool,
    /// The guest is offered no mode but the preferred one.
    pub exact_mode: bool,
    /// In hertz.
    pub refresh_rate: u32,
}

impl Monitors {
    /// Plugs in a monitor for each of `resolutions`, or one if there are none. Any further `heads`
    /// begin unplugged.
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

    /// Each monitor's preferred mode, or `None` where it is unplugged.
    pub fn modes(&self) -> Modes {
        self.modes.borrow().clone()
    }

    /// Follows the changes of [`Self::modes`].
    pub fn subscribe(&self) -> watch::Receiver<Modes> {
        self.modes.subscribe()
    }

    /// Sets a monitor's preferred mode, or unplugs it with `None`. Returns whether that was a change.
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
