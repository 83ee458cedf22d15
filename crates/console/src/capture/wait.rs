//! Waiting for the screen to do something. Each new frame is judged as it comes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};
use virtgpud_control::STALE;
use virtgpud_screen::{Frame, Image, Rect, Screen};

use super::compare::{Comparison, Criteria};
use super::find::find;
use crate::limits::STALE_POLL;
use crate::screens::Screens;

/// What a wait is for.
pub enum Condition {
    /// The screen, or the region, matches this picture.
    Match(Image),
    /// This picture is somewhere on the screen.
    Part(Image),
    /// The head is on, and has not changed for this long.
    Stable(Duration),
    /// The picture differs from that at the start. Turning on or off counts.
    Change,
}

/// Why a wait timed out.
pub struct Miss {
    pub reason: String,
    /// The last picture that was seen.
    pub actual: Option<Arc<Frame>>,
    /// How that picture differs from the reference, or from the picture before the last change.
    pub comparison: Option<Comparison>,
}

const NO_PICTURE: &str = "the head shows no picture";

/// Waits up to `timeout` for `head` to meet `condition`. For [`Condition::Part`], it returns where
/// the part is.
pub async fn wait(
    screens: &Arc<Screens>,
    head: usize,
    condition: Condition,
    criteria: Criteria,
    timeout: Duration,
) -> io::Result<Result<Option<Rect>, Miss>> {
    let deadline = Instant::now() + timeout;
    let mut changes = screens.subscribe(head);
    let mut screen = screens.capture(head).await;
    let mut judge = Judge {
        condition,
        criteria,
        baseline: None,
        since: Instant::now(),
        found: None,
        miss: Miss::new(NO_PICTURE, None),
    };
    // The serial of the last frame that was judged. `None` has the current frame judged again.
    let mut judged = None;
    loop {
        if screen.is_stale {
            // Nothing counts on such a picture: neither what it shows, nor that it stands still.
            if Instant::now() >= deadline {
                return Ok(Err(Miss { actual: screen.frame, ..Miss::new(STALE, None) }));
            }
            sleep_until(deadline.min(Instant::now() + STALE_POLL)).await;
            screen = screens.capture(head).await;
            judge.since = Instant::now();
            judged = None;
            continue;
        }
        let mut is_met = false;
        if judged.replace(screen.serial) != Some(screen.serial) {
            let frame = screen.frame;
            (judge, is_met) = spawn_blocking(move || {
                let is_met = judge.judge_frame(frame);
                (judge, is_met)
            })
            .await?;
        }
        if !is_met {
            let stable_at = judge.stable_at().filter(|&at| at <= deadline);
            tokio::select! {
                biased;
                () = sleep_until(deadline), if stable_at.is_none() => {}
                newer = changes.wait_for(|now| Some(now.serial) != judged) => {
                    // Only a capture tells whether a picture is stale, and one follows before any verdict.
                    screen = Screen { is_stale: false, ..newer };
                    continue;
                }
                () = sleep_until(stable_at.unwrap_or(deadline)) => {}
            }
        }
        // Capture before the verdict. That also brings in a flush that waits for the next refresh.
        screen = screens.capture(head).await;
        let has_stood_still = judge.stable_at().is_some_and(|at| at <= Instant::now());
        if screen.is_stale {
            continue;
        } else if is_met || (has_stood_still && Some(screen.serial) == judged) {
            return Ok(Ok(judge.found));
        } else if !has_stood_still {
            return Ok(Err(judge.miss));
        }
    }
}

impl Miss {
    fn new(reason: impl Into<String>, comparison: Option<Comparison>) -> Self {
        Self { reason: reason.into(), actual: None, comparison }
    }
}

/// Decides, frame by frame, whether a condition is met.
struct Judge {
    condition: Condition,
    criteria: Criteria,
    /// The picture that later ones are compared with, or why there is none. `None` until the first
    /// frame has been judged.
    baseline: Option<Result<Image, String>>,
    /// When `anchor` appeared.
    since: Instant,
    /// Where the part is in the last frame.
    found: Option<Rect>,
    /// Why the last frame has not met the condition.
    miss: Miss,
}

impl Judge {
    /// When the picture will have stood still for long enough, if that is the condition.
    fn stable_at(&self) -> Option<Instant> {
        match (&self.condition, &self.baseline) {
            (Condition::Stable(duration), Some(Ok(_))) => Some(self.since + *duration),
            _ => None,
        }
    }

    /// Returns whether `frame` meets the condition.
    fn judge_frame(&mut self, frame: Option<Arc<Frame>>) -> bool {
        let picture = frame.as_deref().ok_or_else(|| NO_PICTURE.to_owned());
        let is_met = match &self.condition {
            Condition::Match(reference) => {
                match picture.and_then(|frame| self.criteria.compare(frame, reference)) {
                    Ok(comparison) if comparison.is_match() => true,
                    Ok(comparison) => self.record_miss(comparison.describe(), Some(comparison)),
                    Err(reason) => self.record_miss(reason, None),
                }
            }
            Condition::Part(part) => {
                let found = picture.and_then(|frame| find(frame, part, self.criteria));
                self.found = found.clone().unwrap_or_default();
                let reason = found.err().unwrap_or("the part is not on the screen".into());
                self.found.is_some() || self.record_miss(reason, None)
            }
            Condition::Stable(_) | Condition::Change => self.track_changes(picture),
        };
        self.miss.actual = frame;
        is_met
    }

    /// Judges a picture for `Stable` or `Change`, by comparing it with the baseline.
    fn track_changes(&mut self, picture: Result<&Frame, String>) -> bool {
        let current =
            picture.clone().and_then(|frame| self.criteria.cut(frame)).map(|(_, image)| image);
        let comparison = match (&self.baseline, picture) {
            (Some(Ok(baseline)), Ok(frame)) => self.criteria.compare(frame, baseline).ok(),
            _ => None,
        };
        // This is `None` for the first frame. A head that turns on or off has changed.
        let has_changed = self.baseline.as_ref().map(|baseline| match &comparison {
            Some(comparison) => !comparison.is_match(),
            None => baseline.is_ok() || current.is_ok(),
        });
        let is_stable_wanted = matches!(self.condition, Condition::Stable(_));
        match has_changed {
            Some(true) if !is_stable_wanted => return true,
            Some(false) if is_stable_wanted => {
                return self.stable_at().is_some_and(|at| at <= Instant::now());
            }
            Some(false) => return false,
            _ => {}
        }
        let reason = match (&current, &comparison) {
            (Err(reason), _) => reason.clone(),
            (_, Some(comparison)) => {
                format!("it kept changing; in the last change {}", comparison.describe())
            }
            _ if is_stable_wanted => "the picture has not been there for long enough".into(),
            _ => "the picture did not change".into(),
        };
        (self.baseline, self.since) = (Some(current), Instant::now());
        self.record_miss(reason, comparison)
    }

    /// Records why the condition is not met. It returns `false`, as the verdict.
    fn record_miss(&mut self, reason: String, comparison: Option<Comparison>) -> bool {
        self.miss = Miss::new(reason, comparison);
        false
    }
}
