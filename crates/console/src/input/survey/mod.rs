//! Learning where the heads lie on the tablet, which a Wayland desktop does not tell.
//!
//! After a move, the `lookout` sees whether the guest's pointer has gone where it was aimed. If it
//! has not, a survey moves the tablet to a few spots of its own (`probes`), and then aims again.

mod lookout;
mod probes;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use log::info;
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;
use virtgpud_ipc::evdev::{AXIS_X, AXIS_Y, BUTTONS};
use virtgpud_screen::Spot;

use self::lookout::Lookout;
use self::probes::Prober;
use super::{Event, Input, Kind, Report, axes_of};
use crate::limits::{CURSOR_DEADLINE, CURSOR_SETTLE, SURVEY_DEADLINE, SURVEY_PAUSE};

/// The pixel that somebody points at.
#[derive(Clone, Copy, Default)]
pub struct Aim {
    pub head: usize,
    pub pixel: [u32; 2],
}

/// The state of the surveys.
#[derive(Default)]
pub struct Surveyor {
    /// The latest aim. A script's is stored without waking [`Input::check_viewers`].
    aim: watch::Sender<Aim>,
    /// A survey has the tablet. Motion waits for its end, and a button ends it.
    is_probing: AtomicBool,
    /// Held from a check to the end of its survey.
    history: Mutex<History>,
}

/// What is known of one desktop.
#[derive(Default)]
struct History {
    /// Which desktop this is; see [`Screens::generation_to_learn`](crate::screens::Screens::generation_to_learn).
    generation: u64,
    /// The guest has shown a cursor apart from its pictures.
    has_cursor_plane: bool,
    /// The pause after the last survey, if that has changed nothing, and when it ends.
    pause: Option<(Duration, Instant)>,
    /// The last check has seen no sign of the pointer, so the next does not wait long for one.
    was_silent: bool,
    /// No later survey could tell more.
    is_final: bool,
}

/// Gives the tablet back when it is dropped, even if a survey's caller leaves in the middle.
struct Probing<'a>(&'a Input);

impl Drop for Probing<'_> {
    fn drop(&mut self) {
        self.0.end_survey();
    }
}

impl Input {
    /// Points the tablet for a viewer, who does not wait for the guest.
    pub(super) fn aim(&self, aim: Aim) {
        self.surveyor.aim.send_replace(aim);
        if !self.surveyor.is_probing.load(SeqCst) {
            self.send_aim();
        }
    }

    /// Takes the tablet from a survey that has it, and points it at the latest aim. Call it before a button goes down.
    pub(super) fn end_survey(&self) {
        if self.surveyor.is_probing.swap(false, SeqCst) {
            self.send_aim();
        }
    }

    fn has_button_down(&self) -> bool {
        BUTTONS.into_iter().any(|button| self.port(Kind::Tablet).is_down(button))
    }

    /// Points the tablet for a script, and corrects it if the guest's pointer goes elsewhere.
    pub(super) async fn aim_and_check(&self, aim: Aim) {
        let mut history = self.surveyor.history.lock().await;
        let lookout = self.post_lookout(&mut history).await;
        self.surveyor.aim.send_if_modified(|latest| {
            *latest = aim;
            false
        });
        self.send_aim();
        if let Some(lookout) = lookout {
            self.check(lookout, &mut history).await;
        }
    }

    /// Checks the guest's pointer each time that a viewer's comes to rest.
    pub(super) async fn check_viewers(self: Arc<Self>) -> ! {
        let mut aims = self.surveyor.aim.subscribe();
        loop {
            // The sender lives in `self`, so this cannot fail.
            let _ = aims.changed().await;
            let lookout = self.post_lookout(&mut *self.surveyor.history.lock().await).await;
            let Some(lookout) = lookout else { continue };
            while timeout(CURSOR_SETTLE, aims.changed()).await.is_ok() {}
            tokio::select! {
                () = async { self.check(lookout, &mut *self.surveyor.history.lock().await).await } => {}
                () = self.moves_on(aims.clone()) => {}
            }
        }
    }

    /// Waits until a viewer moves the guest's pointer again, which it cannot while a survey has the tablet.
    async fn moves_on(&self, mut aims: watch::Receiver<Aim>) {
        while aims.changed().await.is_ok() && self.surveyor.is_probing.load(SeqCst) {}
    }

    fn send_aim(&self) {
        let Aim { head, pixel } = *self.surveyor.aim.borrow();
        if let Some(place) = self.screens.place(head) {
            self.move_tablet(place.spot_of(pixel));
        }
    }

    fn move_tablet(&self, spot: Spot) {
        let [x, y] = axes_of(spot);
        let motion = Report::motion(Event::Absolute(AXIS_X, x), Event::Absolute(AXIS_Y, y));
        self.port(Kind::Tablet).send(motion);
    }

    /// Starts watching the heads, if there is anything to learn of them.
    async fn post_lookout(&self, history: &mut History) -> Option<Lookout> {
        let generation = self.screens.generation_to_learn().filter(|_| !self.has_button_down())?;
        if history.generation != generation {
            *history = History { generation, ..History::default() };
        }
        if history.is_final || history.pause.is_some_and(|(_, end)| Instant::now() < end) {
            return None;
        }
        Some(Lookout::new(&self.screens).await)
    }

    /// Waits for the guest's answer to the latest aim, and surveys the heads if that is a miss.
    async fn check(&self, mut lookout: Lookout, history: &mut History) {
        let aim = *self.surveyor.aim.borrow();
        history.has_cursor_plane |= lookout.sees_cursor();
        let is_hit = |lookout: &Lookout| lookout.has_cursor_near(aim.head, aim.pixel);
        let has_reacted = |lookout: &Lookout| {
            let has_drawn = !history.has_cursor_plane && lookout.has_new_picture();
            is_hit(lookout) || lookout.has_new_cursor() || has_drawn
        };
        let patience = if history.was_silent { CURSOR_SETTLE } else { CURSOR_DEADLINE };
        let has_reacted = lookout.wait_until(patience, has_reacted).await;
        history.was_silent = !has_reacted;
        if has_reacted && lookout.wait_until(CURSOR_SETTLE, is_hit).await {
            return;
        }
        history.has_cursor_plane |= lookout.sees_cursor();
        // Where a desktop has a cursor and shows none, the program under the pointer has hidden it.
        let may_have_drawn_pointer = has_reacted && !history.has_cursor_plane;
        let is_miss = lookout.sees_cursor() || may_have_drawn_pointer;
        if is_miss && !self.has_button_down() {
            self.survey(lookout, history).await;
        }
    }

    async fn survey(&self, lookout: Lookout, history: &mut History) {
        self.surveyor.is_probing.store(true, SeqCst);
        let _probing = Probing(self);
        let mut prober = Prober { input: self, lookout };
        let found = if history.has_cursor_plane {
            timeout(SURVEY_DEADLINE, prober.measure()).await.ok().flatten()
        } else {
            let recognised = prober.recognise().await;
            history.is_final = recognised.is_some();
            recognised
        };
        let places = found.unwrap_or_default();
        if places.iter().any(|(&head, &place)| self.screens.place(head) != Some(place)) {
            info!(
                "the guest has arranged its heads in another way, and the pointer now follows that"
            );
            self.screens.learn_places(history.generation, places);
            history.pause = None;
        } else {
            let pause = history
                .pause
                .map_or(*SURVEY_PAUSE.start(), |(last, _)| (2 * last).min(*SURVEY_PAUSE.end()));
            history.pause = Some((pause, Instant::now() + pause));
        }
    }
}
