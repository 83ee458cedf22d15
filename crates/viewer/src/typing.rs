//! Pastes that are typed key by key, and the reports that tell a page how far they have got.
//!
//! A paste ends with the session that has started it. Its count is kept a while longer, so that a
//! page that was reloaded or cut off can go on at the right character.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;
use virtgpud_base::sync::lock;

use crate::Event;
use crate::limits::{MAX_VIEWERS, TYPING_REPORT_GAP};

/// How far one paste has got. The paste has ended once every sender of this has gone.
#[derive(Clone, Default)]
struct Status {
    count: usize,
    problem: Option<String>,
}

/// The latest pastes into one machine, newest first, each under the number that its page has chosen.
#[derive(Default)]
pub struct Pastes(Mutex<VecDeque<(u64, watch::Receiver<Status>)>>);

impl Pastes {
    fn add(&self, id: u64) -> watch::Sender<Status> {
        let (sender, receiver) = watch::channel(Status::default());
        let mut pastes = lock(&self.0);
        pastes.push_front((id, receiver));
        pastes.truncate(MAX_VIEWERS);
        sender
    }

    fn find(&self, id: u64) -> Option<watch::Receiver<Status>> {
        let pastes = lock(&self.0);
        let (_, status) = pastes.iter().find(|(other, _)| *other == id)?;
        Some(status.clone())
    }
}

/// The counter of one paste, for the code that types it.
pub struct Progress(watch::Sender<Status>);

impl Progress {
    /// Call this for each character, at the moment from which nothing can take it back.
    pub fn count_character(&self) {
        self.0.send_modify(|status| status.count += 1);
    }
}

/// Runs the pastes of one session, one at a time. Dropping it stops the one that is running.
pub struct Typist {
    pastes: Arc<Pastes>,
    page: mpsc::Sender<Event>,
    // Each of these holds one task at most. Replacing a set aborts its task.
    typing: JoinSet<()>,
    reporting: JoinSet<()>,
}

impl Typist {
    /// Reports go to `page`. A session can recall the pastes of all that share its `pastes`.
    pub fn new(pastes: Arc<Pastes>, page: mpsc::Sender<Event>) -> Self {
        Self { pastes, page, typing: JoinSet::new(), reporting: JoinSet::new() }
    }

    /// Starts the paste `id`, in place of any that this session is typing, and reports on it.
    ///
    /// `type_text` returns the work of typing it. If that fails, its error is shown to the user.
    pub fn start<F>(&mut self, id: u64, type_text: impl FnOnce(Progress) -> F)
    where
        F: Future<Output = Result<(), String>> + Send + 'static,
    {
        let status = self.pastes.add(id);
        let work = type_text(Progress(status.clone()));
        self.typing = only_task(async move {
            let problem = work.await.err();
            status.send_modify(|status| status.problem = problem);
        });
        self.report(id);
    }

    /// Stops the paste that is running. The page still gets its last report.
    pub fn stop(&mut self) {
        self.typing.abort_all();
    }

    /// Tells the page how far the paste `id` has got until it ends, in place of any other paste.
    pub fn report(&mut self, id: u64) {
        self.reporting = only_task(report(self.pastes.find(id), self.page.clone()));
    }
}

fn only_task(task: impl Future<Output = ()> + Send + 'static) -> JoinSet<()> {
    let mut set = JoinSet::new();
    set.spawn(task);
    set
}

/// A page that has gone needs no reports, so failures to send are ignored.
async fn report(status: Option<watch::Receiver<Status>>, page: mpsc::Sender<Event>) {
    let Some(mut status) = status else {
        let _ = page.send(Event::Typed { count: None, problem: None }).await;
        return;
    };
    while status.changed().await.is_ok() {
        let count = status.borrow().count;
        let _ = page.send(Event::Typing { count }).await;
        sleep(TYPING_REPORT_GAP).await;
    }
    let Status { count, problem } = status.borrow().clone();
    let _ = page.send(Event::Typed { count: Some(count), problem }).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    fn session(pastes: &Arc<Pastes>) -> (Typist, mpsc::Receiver<Event>) {
        let (page, events) = mpsc::channel(1);
        (Typist::new(pastes.clone(), page), events)
    }

    async fn last_report(events: &mut mpsc::Receiver<Event>) -> (Option<usize>, Option<String>) {
        loop {
            if let Event::Typed { count, problem } = events.recv().await.unwrap() {
                return (count, problem);
            }
        }
    }

    #[tokio::test]
    async fn a_failed_paste_reports_its_count_and_its_problem() {
        let (mut typist, mut events) = session(&Arc::default());
        typist.start(1, |progress| async move {
            progress.count_character();
            Err("no such key".into())
        });
        assert_eq!(last_report(&mut events).await, (Some(1), Some("no such key".into())));
    }

    #[tokio::test]
    async fn a_paste_ends_with_its_session_and_the_next_can_recall_it() {
        let pastes = Arc::default();
        let (mut first, _events) = session(&pastes);
        first.start(7, |progress| {
            progress.count_character();
            std::future::pending()
        });
        drop(first);

        let (mut second, mut events) = session(&pastes);
        second.report(7);
        assert_eq!(last_report(&mut events).await, (Some(1), None));
        second.report(8);
        assert_eq!(last_report(&mut events).await, (None, None));
    }
}
