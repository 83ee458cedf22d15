//! The log on stderr. Much of what it reports is caused or worded by the guest or a viewer, so each
//! module has a budget of lines, and every message stays on one short line.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Mutex;
use std::time::Instant;

use log::{Level, Log, Metadata, Record};

use crate::limits::{LOG_BURST, LOG_REFILL, MAX_LOG_LINE};
use crate::sync::lock;

/// The environment variable that chooses what is logged, in `env_logger`'s syntax.
pub const FILTER_VARIABLE: &str = "VIRTGPUD_LOG";

const DEFAULT_FILTER: &str = "info,rutabaga_gfx=warn,vfio_user=warn";

/// Installs the logger of this process.
pub fn init() {
    let env = env_logger::Env::new().filter_or(FILTER_VARIABLE, DEFAULT_FILTER);
    let inner = env_logger::Builder::from_env(env)
        .format(|out, record| {
            let text = one_line(&record.args().to_string());
            writeln!(out, "{} {:5} {text}", out.timestamp_millis(), record.level())
        })
        .build();
    log::set_max_level(inner.filter());
    let logger = Logger { inner, budgets: Mutex::default() };
    // Fails only where an embedding program has its own logger, which then keeps the job.
    let _ = log::set_boxed_logger(Box::new(logger));
}

struct Logger {
    inner: env_logger::Logger,
    /// The budget of each log target, which is a module's path.
    budgets: Mutex<HashMap<String, Budget>>,
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        self.inner.enabled(metadata)
    }

    fn log(&self, record: &Record) {
        if !self.inner.matches(record) {
            return;
        }
        // Whoever turns on debug output wants all of it.
        if record.level() > Level::Info {
            return self.inner.log(record);
        }
        let now = Instant::now();
        let verdict = lock(&self.budgets)
            .entry(record.target().to_owned())
            .or_insert_with(|| Budget::new(now))
            .spend(now);
        match verdict {
            None => {}
            Some(0) => self.inner.log(record),
            Some(dropped) => self.inner.log(
                &Record::builder()
                    .metadata(record.metadata().clone())
                    .args(format_args!("({dropped} similar lines dropped) {}", record.args()))
                    .build(),
            ),
        }
    }

    fn flush(&self) {}
}

/// A token bucket of log lines.
struct Budget {
    /// How many lines may be written now.
    lines: u32,
    refilled: Instant,
    /// How many lines have been dropped since the last one that was written.
    dropped: u64,
}

impl Budget {
    fn new(now: Instant) -> Self {
        Self { lines: LOG_BURST, refilled: now, dropped: 0 }
    }

    /// If a line may be written, returns how many were dropped since the last one.
    fn spend(&mut self, now: Instant) -> Option<u64> {
        let earned = now.duration_since(self.refilled).div_duration_f32(LOG_REFILL) as u32;
        if earned > 0 {
            self.lines = self.lines.saturating_add(earned).min(LOG_BURST);
            self.refilled = now;
        }
        if self.lines == 0 {
            self.dropped += 1;
            return None;
        }
        self.lines -= 1;
        Some(std::mem::take(&mut self.dropped))
    }
}

/// Makes untrusted text safe to show: it escapes control characters, and cuts what is too long.
pub fn one_line(message: &str) -> String {
    let mut line = String::new();
    for character in message.trim_end().chars() {
        if line.len() >= MAX_LOG_LINE {
            line.push_str("...");
            break;
        } else if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_and_counted() {
        let start = Instant::now();
        let mut budget = Budget::new(start);
        let written = (0..1000).filter_map(|_| budget.spend(start)).count();
        assert_eq!(written, LOG_BURST as usize);
        assert_eq!(budget.spend(start + LOG_REFILL), Some(1000 - u64::from(LOG_BURST)));
        assert_eq!(budget.spend(start + LOG_REFILL), None);
    }

    #[test]
    fn text_cannot_forge_lines_or_drive_the_terminal() {
        assert_eq!(one_line("a\nERROR \x1b[2Jb\n"), r"a\nERROR \u{1b}[2Jb");
        assert_eq!(one_line(&"x".repeat(9999)).len(), MAX_LOG_LINE + 3);
    }
}
