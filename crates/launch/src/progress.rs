//! Telling the user, on stderr, what a long job is doing.

use std::io::{IsTerminal, Write, stderr};
use std::time::Instant;

use virtgpud_base::stdio::Blocking;

const CLEAR_LINE: &str = "\r\x1b[K";
/// A detail of this length fits, after its time, in a line of 80 columns.
const MAX_DETAIL_CHARS: usize = 68;

/// Prints a line on stderr, after the name of the program. A failure to print is ignored.
pub fn note(text: impl std::fmt::Display) {
    let _ = Blocking(stderr()).write_all(format!("virtgpud: {text}\n").as_bytes());
}

/// The progress of a long job. Each stage gets a line. On a terminal, the latest detail stands below.
pub struct Progress {
    start: Instant,
    is_terminal: bool,
}

impl Progress {
    pub fn new() -> Self {
        Self { start: Instant::now(), is_terminal: stderr().is_terminal() }
    }

    /// Announces a stage, on a line that stays.
    pub fn stage(&self, text: &str) {
        let clear = if self.is_terminal { CLEAR_LINE } else { "" };
        let _ = writeln!(stderr(), "{clear}[{:3} s] {text}", self.start.elapsed().as_secs());
    }

    /// On a terminal, shows a line that the next stage or detail replaces.
    pub fn detail(&self, text: &str) {
        if self.is_terminal {
            let text: String =
                text.chars().filter(|c| !c.is_control()).take(MAX_DETAIL_CHARS).collect();
            let _ =
                write!(stderr(), "{CLEAR_LINE}[{:3} s]   {text}", self.start.elapsed().as_secs());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_terminal {
            let _ = write!(stderr(), "{CLEAR_LINE}");
        }
    }
}
