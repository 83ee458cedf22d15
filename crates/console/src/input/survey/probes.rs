//! Moving the tablet to chosen spots, to find out where the heads lie.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::SeqCst;

use tokio::time::sleep;
use virtgpud_screen::{HeadLayout, Place, Sighting, Size, Spot};

use super::lookout::{Lookout, is_near};
use crate::input::Input;
use crate::limits::{CURSOR_DEADLINE, CURSOR_SETTLE, CURSOR_TOLERANCE};

/// The places of heads, by their numbers.
pub type Places = BTreeMap<usize, Place>;

/// Where on a head a search begins. People aim at the very middle, and the pointer must move to be seen.
const START_PERCENT: u32 = 43;
/// Where on a head the two sightings lie that decide its place: far apart, and clear of panels and hot corners.
const CORNER_PERCENTS: [u32; 2] = [15, 85];
/// Spots that each of the usual layouts puts somewhere else, near the top so that every head reaches them.
const TELLING_SPOTS: [Spot; 2] = [[0.31, 0.23], [0.83, 0.37]];

/// One survey. Its methods return `None` if the guest does not answer, or somebody presses a button.
pub struct Prober<'a> {
    pub input: &'a Input,
    pub lookout: Lookout,
}

impl Prober<'_> {
    /// Sets the lookout's mark, and moves the tablet.
    fn go_to(&mut self, spot: Spot) -> Option<()> {
        self.input.surveyor.is_probing.load(SeqCst).then(|| {
            self.lookout.mark();
            self.input.move_tablet(spot);
        })
    }

    /// Where each of the layouts that desktops have by default would put the heads.
    fn usual_places(&self) -> Vec<Places> {
        let desktop = self.input.screens.desktop();
        let places_by = |layout: HeadLayout| {
            let heads = self.lookout.heads().into_keys();
            heads.filter_map(|head| Some((head, desktop.place(head, &layout)?))).collect()
        };
        [HeadLayout::default(), HeadLayout::sway(), HeadLayout::weston()].map(places_by).into()
    }

    /// Finds the layout of a desktop that draws its pointer into the picture, as weston does. The picture
    /// does not show the pointer's very pixel, so this only tells the usual layouts apart.
    pub async fn recognise(&mut self) -> Option<Places> {
        let mut candidates = self.usual_places();
        for spot in TELLING_SPOTS {
            let explains = |lookout: &Lookout, places: &Places| {
                let mut pixels =
                    places.iter().filter_map(|(&head, place)| Some((head, place.pixel_at(spot)?)));
                pixels.any(|(head, pixel)| lookout.has_new_picture_at(head, pixel))
            };
            self.go_to(spot)?;
            let is_explained =
                |lookout: &Lookout| candidates.iter().any(|it| explains(lookout, it));
            self.lookout.wait_until(CURSOR_DEADLINE, is_explained).await.then_some(())?;
            // If something else has changed there, the true layout must get its turn too.
            sleep(CURSOR_SETTLE).await;
            candidates.retain(|places| explains(&self.lookout, places));
        }
        <[Places; 1]>::try_from(candidates).ok().map(|[places]| places)
    }

    /// Finds each head of a desktop that shows its pointer as a cursor, in whatever place and scale.
    /// A head on which the cursor moves in some other way, such as a rotated one, is left out.
    pub async fn measure(&mut self) -> Option<Places> {
        let heads = self.lookout.heads();
        let mut places = Places::new();
        let mut tried = BTreeSet::new();
        for spot in self.starting_spots(heads.len()) {
            if tried.len() == heads.len() {
                break;
            }
            if places.values().any(|place| place.pixel_at(spot).is_some()) {
                continue;
            }
            self.go_to(spot)?;
            self.lookout.wait_until(CURSOR_DEADLINE, Lookout::has_new_cursor).await.then_some(())?;
            let reached =
                heads.keys().copied().find(|&head| self.lookout.new_cursor(head).is_some())?;
            // The cursor is on other heads too if they mirror that one.
            let mut spot = spot;
            for head in [reached].into_iter().chain(heads.keys().copied()) {
                // Between the heads, a desktop moves the pointer to the nearest edge.
                let pixel = self
                    .lookout
                    .cursor(head)
                    .filter(|&pixel| is_clear_of_edges(pixel, heads[&head]));
                let Some(pixel) = pixel.filter(|_| tried.insert(head)) else { continue };
                let first = Sighting { spot, pixel };
                let Some((place, last_spot)) = self.measure_head(head, first, &heads).await else {
                    break;
                };
                places.insert(head, place);
                spot = last_spot;
            }
        }
        Some(places)
    }

    /// Spots that are likely to lie on a head, followed by a grid over the whole tablet.
    fn starting_spots(&self, head_count: usize) -> Vec<Spot> {
        let likely = self.usual_places().into_iter().flat_map(Places::into_values);
        let mut spots: Vec<_> = likely.map(|place| place.spot_at_percent(START_PERCENT)).collect();
        let cells = 2 * head_count;
        let middles = (0..cells).map(|cell| (cell as f64 + 0.5) / cells as f64);
        for down in middles.clone() {
            spots.extend(middles.clone().map(|across| [across, down]));
        }
        spots
    }

    /// Measures a head that the cursor is on. Returns its place, and the spot where the tablet is left.
    async fn measure_head(
        &mut self,
        head: usize,
        first: Sighting,
        heads: &BTreeMap<usize, Size>,
    ) -> Option<(Place, Spot)> {
        let size = heads[&head];
        let sizes: Vec<_> = heads.values().copied().collect();

        // A small step towards the middle stays on the head, and shows roughly where its corners are.
        let step = 0.1 / heads.len() as f64;
        let inward = |axis: usize, side: u32| {
            first.spot[axis] + if first.pixel[axis] < side / 2 { step } else { -step }
        };
        let second = self.sight(head, [inward(0, size.width), inward(1, size.height)]).await?;
        let scale = |axis: usize| f64::from(second.pixel[axis].abs_diff(first.pixel[axis])) / step;
        let spot_at = |percent: u32| {
            let target = [size.width, size.height].map(|side| f64::from(side * percent / 100));
            [0, 1].map(|axis| {
                second.spot[axis] + (target[axis] - f64::from(second.pixel[axis])) / scale(axis)
            })
        };

        // The farther corner comes first, since the cursor must move to be seen.
        let mut spots = CORNER_PERCENTS.map(spot_at);
        if second.pixel[0] < size.width / 2 {
            spots.reverse();
        }
        let corners = [self.sight(head, spots[0]).await?, self.sight(head, spots[1]).await?];
        let place = Place::fit(size, corners, &sizes)?;
        is_near(place.pixel_at(second.spot)?, second.pixel).then_some((place, spots[1]))
    }

    /// Moves the tablet to `spot`, and waits for the cursor to move on `head`.
    async fn sight(&mut self, head: usize, spot: Spot) -> Option<Sighting> {
        spot.iter().all(|at| at.is_finite()).then_some(())?;
        self.go_to(spot)?;
        self.lookout
            .wait_until(CURSOR_DEADLINE, |lookout| lookout.new_cursor(head).is_some())
            .await;
        Some(Sighting { spot, pixel: self.lookout.new_cursor(head)? })
    }
}

fn is_clear_of_edges([x, y]: [u32; 2], size: Size) -> bool {
    let is_clear = |at: u32, side: u32| at > CURSOR_TOLERANCE && at + CURSOR_TOLERANCE < side;
    is_clear(x, size.width) && is_clear(y, size.height)
}
