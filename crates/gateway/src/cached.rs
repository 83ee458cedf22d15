//! A value that is fetched from elsewhere: once at a time, however many ask, and only when someone does.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

pub struct Cached<T>(watch::Sender<Slot<T>>);

struct Slot<T> {
    latest: Option<(Instant, T)>,
    is_fetching: bool,
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(watch::Sender::new(Slot { latest: None, is_fetching: false }))
    }
}

impl<T: Clone + Send + Sync + 'static> Cached<T> {
    /// Runs `fetch` if the value is older than `life` gives it. After `patience` the old value has to do.
    pub async fn get(
        &self,
        life: impl FnOnce(&T) -> Duration,
        patience: Duration,
        fetch: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let must_fetch = self.0.send_if_modified(|slot| {
            let is_fresh =
                slot.latest.as_ref().is_some_and(|(time, value)| time.elapsed() < life(value));
            !is_fresh && !std::mem::replace(&mut slot.is_fetching, true)
        });
        if must_fetch {
            let slot = self.0.clone();
            tokio::spawn(async move {
                // In a task of its own, so that even a panic ends the fetch.
                let latest = tokio::spawn(fetch).await.ok().map(|value| (Instant::now(), value));
                slot.send_replace(Slot { latest, is_fetching: false });
            });
        }
        let _ = timeout(patience, self.0.subscribe().wait_for(|slot| !slot.is_fetching)).await;
        self.0.borrow().latest.as_ref().map(|(_, value)| value.clone())
    }
}
