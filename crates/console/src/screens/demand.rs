//! What the consumers of one head want of the device.

use std::collections::HashMap;

use virtgpud_ipc::screens::Request;
use virtgpud_screen::Rect;

/// Which pixels a consumer needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Exact,
    /// It sends what moves in this area as a video, so YUV tiles will do there.
    Video(Rect),
    /// It takes whatever the others get.
    Any,
}

/// The needs of one head's consumers, and what the device has been told of them.
#[derive(Default)]
pub struct Demand {
    /// The subscriptions, by their ids.
    needs: HashMap<u64, Need>,
    last_id: u64,
    /// The captures that someone waits for. Those are always exact.
    pub captures: usize,
    told_is_watched: bool,
    told_video: Option<Rect>,
}

impl Demand {
    /// Adds a subscription, and returns its id.
    pub fn add(&mut self, need: Need) -> u64 {
        self.last_id += 1;
        self.needs.insert(self.last_id, need);
        self.last_id
    }

    pub fn change(&mut self, id: u64, need: Need) {
        self.needs.insert(id, need);
    }

    pub fn remove(&mut self, id: u64) {
        self.needs.remove(&id);
    }

    pub fn is_watched(&self) -> bool {
        !self.needs.is_empty()
    }

    /// The area in which YUV tiles will do for everyone.
    fn video(&self) -> Option<Rect> {
        let areas = self.needs.values().filter_map(|need| match need {
            Need::Exact => Some(None),
            Need::Video(area) => Some(Some(*area)),
            Need::Any => None,
        });
        areas.reduce(|a, b| a?.intersection(b?))?.filter(|_| self.captures == 0)
    }

    /// The requests that tell the device what has changed since the last call.
    pub fn take_news(&mut self, head: usize) -> impl Iterator<Item = Request> + use<> {
        let area = self.video();
        let is_watched = self.is_watched();
        let has_new_area = std::mem::replace(&mut self.told_video, area) != area;
        let has_new_watch = std::mem::replace(&mut self.told_is_watched, is_watched) != is_watched;
        let video = has_new_area.then_some(Request::Video { head, area });
        video.into_iter().chain(has_new_watch.then_some(Request::Watch { head, is_watched }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yuv_does_only_where_it_does_for_everyone() {
        let mut demand = Demand::default();
        demand.add(Need::Any);
        assert_eq!(demand.video(), None);
        demand.add(Need::Video(Rect::new(0, 0, 300, 200)));
        demand.add(Need::Video(Rect::new(100, 0, 300, 200)));
        assert_eq!(demand.video(), Some(Rect::new(100, 0, 200, 200)));
        let exact = demand.add(Need::Exact);
        assert_eq!(demand.video(), None);
        demand.remove(exact);
        demand.captures = 1;
        assert_eq!(demand.video(), None);
    }
}
