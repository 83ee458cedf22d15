//! Texts that pages have had typed. Each ends with its session, and its count is kept a while longer,
//! so that a page that was reloaded or cut off can go on at the right character.

use std::collections::VecDeque;
use std::sync::Mutex;

use tokio::sync::{mpsc, watch};
use tokio::time::sleep;
use virtgpud_base::sync::lock;
use virtgpud_viewer::Event;
use virtgpud_viewer::limits::{MAX_VIEWERS, TYPING_REPORT_GAP};

use crate::input::Typing;

#[derive(Clone, Default)]
struct Progress {
    count: usize,
    problem: Option<String>,
}

#[derive(Default)]
pub struct Pastes(Mutex<VecDeque<(u64, watch::Receiver<Progress>)>>);

impl Pastes {
    /// Returns the work of typing it.
    pub fn add(&self, id: u64, text: Result<Typing, String>) -> impl Future<Output = ()> + use<> {
        let (progress, mut pastes) = (watch::Sender::<Progress>::default(), lock(&self.0));
        pastes.push_front((id, progress.subscribe()));
        pastes.truncate(MAX_VIEWERS);
        async move {
            let count = || progress.send_modify(|it| it.count += 1);
            let problem = match text {
                Ok(text) => text.run_counting(count).await.err().map(|error| error.to_string()),
                Err(problem) => Some(problem),
            };
            progress.send_modify(|it| it.problem = problem);
        }
    }

    /// Returns the work of telling a page about a paste, up to its end.
    pub fn report(&self, id: u64, page: mpsc::Sender<Event>) -> impl Future<Output = ()> + use<> {
        let paste = lock(&self.0).iter().find(|paste| paste.0 == id).map(|paste| paste.1.clone());
        async move {
            let (mut count, mut problem) = (None, None);
            if let Some(mut progress) = paste {
                while progress.changed().await.is_ok() {
                    let count = progress.borrow().count;
                    let _ = page.send(Event::Typing { count }).await;
                    sleep(TYPING_REPORT_GAP).await;
                }
                let last = progress.borrow().clone();
                (count, problem) = (Some(last.count), last.problem);
            }
            let _ = page.send(Event::Typed { count, problem }).await;
        }
    }
}
