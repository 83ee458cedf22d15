//! A value that is fetched from elsewhere: once at a time, however many ask, and only when someone does.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{self, Instant};

/// The last value that was fetched, and whether a fetch is under way.
pub struct Cached<T>(watch::Sender<Slot<T>>);

struct Slot<T> {
    /// The value, and when it came.
    latest: Option<(Instant, T)>,
    is_fetching: bool,
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(watch::Sender::new(Slot { latest: None, is_fetching: false }))
    }
}

impl<T: Clone + Send + Sync + 'static> Cached<T> {
    /// Returns the value, and first runs `fetch` if it is older than `max_age` allows for it.
    ///
    /// After `timeout` it returns the old value, or `None` if there is none, and the fetch goes on.
    pub async fn get(
        &self,
        max_age: impl FnOnce(&T) -> Duration,
        timeout: Duration,
        fetch: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let must_fetch = self.0.send_if_modified(|slot| {
            let is_fresh = slot
                .latest
                .as_ref()
                .is_some_and(|(fetched_at, value)| fetched_at.elapsed() < max_age(value));
            if is_fresh || slot.is_fetching {
                return false;
            }
            slot.is_fetching = true;
            true
        });
        if must_fetch {
            let slot = self.0.clone();
            tokio::spawn(async move {
                // In a task of its own, so that even a panic ends the fetch.
                let latest = tokio::spawn(fetch).await.ok().map(|value| (Instant::now(), value));
                slot.send_replace(Slot { latest, is_fetching: false });
            });
        }
        let _ = time::timeout(timeout, self.0.subscribe().wait_for(|slot| !slot.is_fetching)).await;
        self.0.borrow().latest.as_ref().map(|(_, value)| value.clone())
    }
}
