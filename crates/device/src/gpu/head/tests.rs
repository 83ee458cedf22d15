//! The table "When a head is captured" of `docs/architecture.md`, row by row, on a clock that only
//! the test moves.

use std::collections::HashMap;
use std::fs::File;
use std::time::Duration;

use virtgpud_base::descriptor::Fd;
use virtgpud_ipc::renderer::MirrorRead;
use virtgpud_memory::{Extent, Mapping};
use virtgpud_screen::{DmaBuf, PixelFormat};
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

use super::*;
use crate::display::{Tap, TapState};
use crate::gpu::layout::Layout;
use crate::gpu::renderer::{ReadbackPixels, Ticket};
use crate::gpu::resources::PixelLocation;
use crate::limits::{STALE_AFTER, STALL_TICK, UNWATCHED_INTERVAL};

const MS: Duration = Duration::from_millis(1);
const PERIOD: Duration = Duration::from_millis(20);
const SCREEN: Rect = Rect::new(0, 0, 64, 64);
const FRONT: Scanout = Scanout { resource: 1, rect: SCREEN, layout: None };
const BACK: Scanout = Scanout { resource: 2, ..FRONT };
const TWO_D: PixelLocation = PixelLocation::Device;
const THREE_D: PixelLocation = PixelLocation::Renderer(PixelFormat::Bgra);

/// Resources of one colour each, and a renderer that answers only when the test says so.
struct FakeSource {
    location: PixelLocation,
    colours: HashMap<u32, u32>,
    /// The unanswered readbacks, each with the colour that its resource had when it was asked for.
    readbacks: VecDeque<(Ticket, u32)>,
    last_ticket: Ticket,
    last_done: Ticket,
    stalled: Duration,
    /// What every export gives.
    dmabuf: Option<Arc<DmaBuf>>,
}

impl PixelSource for FakeSource {
    fn locate(&self, _: Scanout) -> PixelLocation {
        self.location
    }

    fn is_in_renderer(&self, _: u32) -> bool {
        self.location == THREE_D
    }

    fn copy(&mut self, scanout: Scanout, area: Rect, frame: &mut Frame) -> bool {
        let colour = self.colours[&scanout.resource];
        frame.update_from(area, PixelFormat::Bgra, |_, _, piece| piece.fill(colour))
    }

    fn start_readback(&mut self, scanout: Scanout, _: Rect, _: MirrorRead) -> Ticket {
        self.last_ticket = self.last_ticket.next();
        self.readbacks.push_back((self.last_ticket, self.colours[&scanout.resource]));
        self.last_ticket
    }

    fn start_exact_readback(&mut self, _: MirrorRead) -> Ticket {
        unreachable!("no viewer takes a video here")
    }

    fn stalled(&self) -> Duration {
        self.stalled
    }

    fn export(&mut self, _: u32) -> bool {
        self.dmabuf.is_some()
    }

    fn dmabuf(&self, _: u32) -> Option<Arc<DmaBuf>> {
        self.dmabuf.clone()
    }

    fn flush_drawing(&mut self) -> Ticket {
        self.last_ticket = self.last_ticket.next();
        self.last_ticket
    }

    fn is_done(&self, ticket: Ticket) -> bool {
        ticket <= self.last_done
    }
}

struct Rig {
    head: Head,
    hub: Arc<Hub>,
    source: FakeSource,
    now: Instant,
}

impl Rig {
    fn new(location: PixelLocation) -> Self {
        let hub = Hub::new(|| {});
        let source = FakeSource {
            location,
            colours: HashMap::new(),
            readbacks: VecDeque::new(),
            last_ticket: Ticket::default(),
            last_done: Ticket::default(),
            stalled: Duration::ZERO,
            dmabuf: None,
        };
        let mut rig = Self { head: Head::new(0, hub.clone()), hub, source, now: Instant::now() };
        rig.refresh();
        rig
    }

    /// Draws `colour` into a scanout, chooses it, and flushes all of it.
    fn present(&mut self, scanout: Scanout, colour: u32) {
        self.source.colours.insert(scanout.resource, colour);
        self.head.chosen = Some(scanout);
        self.head.flush(scanout, scanout.rect, &mut self.source);
    }

    /// Presents three frames from two buffers in turn. The last is in [`FRONT`], and has colour 3.
    fn start_flipping(&mut self) {
        self.present(FRONT, 1);
        self.present(BACK, 2);
        self.present(FRONT, 3);
    }

    /// Returns how long the head may be left alone.
    fn refresh(&mut self) -> Option<Duration> {
        self.head.refresh(self.now, PERIOD, &mut self.source).map(|at| at - self.now)
    }

    fn refresh_after(&mut self, time: Duration) -> Option<Duration> {
        self.now += time;
        self.refresh()
    }

    fn turn_off(&mut self) {
        self.head.turn_off(self.now, &mut self.source);
    }

    /// The renderer does all that it was asked.
    fn finish_rendering(&mut self) {
        while let Some((ticket, colour)) = self.source.readbacks.pop_front() {
            self.head.take_readback(ticket, Some(&pixels_of(colour)));
        }
        self.source.last_done = self.source.last_ticket;
    }

    /// The colour of the frame that the hub has.
    fn published(&self) -> Option<u32> {
        self.hub.screen(0).frame.as_deref().map(colour_of)
    }

    /// The colour of the head's own frame.
    fn captured(&self) -> Option<u32> {
        self.head.frame.as_ref().map(colour_of)
    }

    fn is_answered(&self, request: u64) -> bool {
        self.hub.answered_capture(0) >= request
    }
}

fn colour_of(frame: &Frame) -> u32 {
    frame.to_image().pixels[0] & 0xff_ffff
}

fn pixels_of(colour: u32) -> ReadbackPixels {
    let pixels = vec![colour; SCREEN.area()];
    let bytes: &[u8] = bytemuck::cast_slice(&pixels);
    let memory = GuestMemoryMmap::from_ranges(&[(GuestAddress(0), bytes.len())]).unwrap();
    memory.write_slice(bytes, GuestAddress(0)).unwrap();
    let all = Extent { address: 0, length: bytes.len() as u32 };
    let memory = Mapping::new(&memory.into(), &[all], 1).ok().unwrap();
    ReadbackPixels { memory, offset: 0, tiles: None }
}

/// The colours of the flushes that a tap has been given.
fn drain(tap: &Tap) -> Vec<u32> {
    let mut colours = Vec::new();
    while let TapState::Flush(screen) = tap.next() {
        colours.push(colour_of(&screen.frame.unwrap()));
    }
    colours
}

#[test]
fn a_watched_head_is_captured_at_once_after_a_quiet_spell() {
    let mut rig = Rig::new(TWO_D);
    let _watcher = rig.hub.subscribe(0..1, false);
    for colour in [1, 2] {
        rig.present(FRONT, colour);
        assert_eq!(rig.refresh(), None);
        assert_eq!(rig.published(), Some(colour));
        rig.refresh_after(10 * PERIOD);
    }
}

#[test]
fn a_busy_watched_head_is_captured_at_the_refresh_rate() {
    let mut rig = Rig::new(TWO_D);
    let _watcher = rig.hub.subscribe(0..1, false);
    for colour in 0..100 {
        rig.present(FRONT, colour);
        rig.refresh();
        rig.now += MS;
    }
    assert_eq!((rig.head.captures, rig.published()), (5, Some(80)));
    rig.refresh();
    assert_eq!(rig.published(), Some(99));
}

#[test]
fn flushes_at_the_refresh_rate_are_captured_at_once_despite_jitter() {
    let mut rig = Rig::new(TWO_D);
    let _watcher = rig.hub.subscribe(0..1, false);
    for (colour, gap) in (1..).zip([0, 25, 16, 24, 15]) {
        rig.now += gap * MS;
        rig.present(FRONT, colour);
        rig.refresh();
        assert_eq!(rig.published(), Some(colour));
    }
}

#[test]
fn a_flipping_guest_is_captured_just_after_a_flip_or_half_a_period_late() {
    let mut rig = Rig::new(TWO_D);
    let _watcher = rig.hub.subscribe(0..1, false);
    rig.start_flipping();
    rig.refresh();
    rig.present(BACK, 4);
    assert_eq!(rig.refresh(), Some(PERIOD + PERIOD / 2));
    assert_eq!(rig.refresh_after(PERIOD), Some(PERIOD / 2));
    assert_eq!(rig.published(), Some(3));

    rig.present(FRONT, 5);
    rig.refresh();
    assert_eq!(rig.published(), Some(5));

    rig.present(BACK, 6);
    let wait = rig.refresh().unwrap();
    rig.refresh_after(wait);
    assert_eq!((wait, rig.published()), (PERIOD + PERIOD / 2, Some(6)));
}

#[test]
fn a_watched_head_has_one_readback_under_way() {
    let mut rig = Rig::new(THREE_D);
    let _watcher = rig.hub.subscribe(0..1, false);
    for colour in [1, 2] {
        rig.present(FRONT, colour);
        assert_eq!(rig.refresh_after(PERIOD), None);
    }
    assert_eq!((rig.source.readbacks.len(), rig.published()), (1, None));
    rig.finish_rendering();
    assert_eq!(rig.published(), Some(1));
    rig.refresh();
    rig.finish_rendering();
    assert_eq!(rig.published(), Some(2));
}

#[test]
fn an_unwatched_2d_head_is_captured_only_when_someone_asks() {
    let mut rig = Rig::new(TWO_D);
    rig.present(FRONT, 1);
    assert_eq!(rig.refresh_after(60 * UNWATCHED_INTERVAL), None);
    assert_eq!(rig.head.captures, 0);

    let request = rig.hub.ask_capture(0);
    assert_eq!(rig.refresh(), None);
    assert!(rig.is_answered(request) && !rig.hub.screen(0).is_stale);
    assert_eq!(rig.published(), Some(1));
}

#[test]
fn an_unwatched_3d_head_is_captured_once_a_second() {
    let mut rig = Rig::new(THREE_D);
    for colour in [1, 2] {
        rig.present(FRONT, colour);
        assert_eq!(rig.refresh_after(UNWATCHED_INTERVAL - MS), Some(MS));
        assert!(rig.source.readbacks.is_empty());
        assert_eq!(rig.refresh_after(MS), None);
        rig.finish_rendering();
        assert_eq!(rig.captured(), Some(colour));
    }
    assert_eq!(rig.refresh_after(UNWATCHED_INTERVAL), None);
    assert_eq!(rig.head.captures, 2, "there is no damage");
}

#[test]
fn a_request_gets_the_stale_frame_at_its_deadline_however_often_it_is_repeated() {
    let mut rig = Rig::new(THREE_D);
    rig.present(FRONT, 1);
    let first = rig.hub.ask_capture(0);
    assert_eq!(rig.refresh(), Some(STALE_AFTER));
    let second = rig.hub.ask_capture(0);
    assert_eq!(rig.refresh_after(STALE_AFTER - MS), Some(MS));
    assert!(!rig.is_answered(first));
    assert_eq!(rig.refresh_after(MS), None);
    assert!(rig.is_answered(second) && rig.hub.screen(0).is_stale);
}

#[test]
fn a_request_waits_for_a_stalled_renderer_even_without_damage() {
    let mut rig = Rig::new(THREE_D);
    rig.present(FRONT, 1);
    rig.refresh_after(UNWATCHED_INTERVAL);
    rig.finish_rendering();

    rig.source.stalled = STALL_TICK;
    let request = rig.hub.ask_capture(0);
    assert_eq!(rig.refresh(), Some(STALE_AFTER - STALL_TICK));
    assert!(!rig.is_answered(request));
    rig.source.stalled = Duration::ZERO;
    rig.refresh();
    assert!(rig.is_answered(request) && !rig.hub.screen(0).is_stale);
}

#[test]
fn damage_is_captured_before_a_write_that_would_hit_it() {
    let mut rig = Rig::new(TWO_D);
    rig.present(FRONT, 1);
    rig.head.before_write(BACK.resource, SCREEN, &mut rig.source);
    rig.head.before_write(FRONT.resource, Rect::new(64, 0, 8, 8), &mut rig.source);
    assert_eq!(rig.captured(), None);
    rig.head.before_write(FRONT.resource, Rect::new(0, 0, 8, 8), &mut rig.source);
    assert_eq!(rig.captured(), Some(1));
}

#[test]
fn damage_is_captured_before_its_resource_is_freed_or_its_head_turned_off() {
    let mut rig = Rig::new(TWO_D);
    rig.present(FRONT, 1);
    rig.head.release_resource(&mut rig.source);
    assert_eq!(rig.refresh_after(2 * BLANK_DELAY), None);
    assert_eq!((rig.captured(), rig.head.picture()), (Some(1), None));

    rig.present(BACK, 2);
    rig.turn_off();
    assert_eq!(rig.captured(), Some(2));
}

#[test]
fn a_submit_counts_as_a_write_unless_the_guest_is_flipping() {
    let mut rig = Rig::new(THREE_D);
    rig.present(FRONT, 1);
    rig.head.before_submit(|resource| resource != FRONT.resource, &mut rig.source);
    assert_eq!(rig.head.captures, 0);
    rig.head.before_submit(|_| true, &mut rig.source);
    assert_eq!(rig.head.captures, 1);

    rig.present(BACK, 2);
    rig.head.before_submit(|_| true, &mut rig.source);
    assert_eq!(rig.head.captures, 2, "one flip is not flipping");

    rig.present(FRONT, 3);
    rig.head.before_submit(|_| true, &mut rig.source);
    assert_eq!(rig.head.captures, 2);

    // Once it has chosen the next buffer, the guest may draw into the shown one.
    rig.head.chosen = Some(BACK);
    rig.head.before_submit(|_| true, &mut rig.source);
    assert_eq!(rig.head.captures, 3);
}

#[test]
fn a_blob_is_captured_at_each_flush() {
    let mut rig = Rig::new(TWO_D);
    for colour in [1, 2] {
        rig.present(Scanout { layout: Some(Layout::CURSOR), ..FRONT }, colour);
        assert_eq!(rig.captured(), Some(colour));
    }
}

#[test]
fn too_many_damaged_rectangles_are_captured() {
    let mut rig = Rig::new(TWO_D);
    rig.present(FRONT, 1);
    rig.head.capture(&mut rig.source);
    for x in 0..=MAX_DAMAGE_RECTS as u32 {
        assert_eq!(rig.head.captures, 1);
        rig.head.flush(FRONT, Rect::new(x, 0, 1, 1), &mut rig.source);
    }
    assert_eq!(rig.head.captures, 2);
}

#[test]
fn a_tap_gets_every_flush() {
    for (location, owed) in [(TWO_D, 0), (THREE_D, 3)] {
        let mut rig = Rig::new(location);
        let tap = rig.hub.taps().open(0);
        rig.start_flipping();
        assert_eq!(rig.head.flushes_owed_to_taps(), owed);
        rig.finish_rendering();
        assert_eq!(drain(&tap), [1, 2, 3]);
    }
}

#[test]
fn a_head_goes_dark_only_after_the_blanking_delay() {
    let mut rig = Rig::new(TWO_D);
    let _watcher = rig.hub.subscribe(0..1, false);
    rig.present(FRONT, 1);
    rig.turn_off();
    assert_eq!(rig.refresh(), Some(BLANK_DELAY));
    rig.now += BLANK_DELAY - MS;
    rig.turn_off();
    assert_eq!(rig.refresh(), Some(MS), "turning it off again does not put that off");
    assert_eq!(rig.published(), Some(1));
    assert_eq!(rig.refresh_after(MS), None);
    assert_eq!(rig.published(), None);
}

#[test]
fn a_flush_within_the_blanking_delay_keeps_the_head_lit() {
    let mut rig = Rig::new(TWO_D);
    let _watcher = rig.hub.subscribe(0..1, false);
    rig.present(FRONT, 1);
    rig.turn_off();
    rig.refresh_after(BLANK_DELAY - MS);
    rig.present(BACK, 2);
    assert_eq!(rig.refresh_after(BLANK_DELAY), None);
    assert_eq!(rig.published(), Some(2));
}

#[test]
fn blanking_waits_for_the_flushes_that_a_tap_is_owed() {
    let mut rig = Rig::new(THREE_D);
    let tap = rig.hub.taps().open(0);
    rig.present(FRONT, 1);
    rig.turn_off();
    assert_eq!(rig.refresh_after(BLANK_DELAY), None);
    rig.finish_rendering();
    rig.refresh();
    assert_eq!((drain(&tap), rig.captured()), (vec![1], None));
}

#[test]
fn a_window_with_a_dmabuf_needs_no_capture() {
    let mut rig = Rig::new(THREE_D);
    let fd = Fd(File::open("/dev/null").unwrap().into());
    let dmabuf =
        DmaBuf { fd, size: SCREEN.size(), stride: 256, fourcc: 0, modifier: 0, y_0_top: false };
    rig.source.dmabuf = Some(Arc::new(dmabuf));
    let _window = rig.hub.subscribe(0..1, true);
    rig.present(FRONT, 1);
    rig.refresh();
    assert!(rig.hub.screen(0).buffer.is_none(), "the drawing has not gone to the GPU yet");
    rig.finish_rendering();
    rig.head.before_submit(|_| true, &mut rig.source);
    assert_eq!(rig.refresh_after(UNWATCHED_INTERVAL), None);
    assert!(rig.hub.screen(0).buffer.is_some());
    assert_eq!(rig.head.captures, 0);

    rig.source.dmabuf = None;
    rig.present(BACK, 2);
    rig.finish_rendering();
    assert!(rig.hub.screen(0).buffer.is_none());
    assert_eq!(rig.published(), Some(2));
}

#[test]
fn after_a_gpu_reset_a_request_gets_the_backing_or_is_told_that_its_frame_is_stale() {
    for (location, colour) in [(TWO_D, Some(1)), (PixelLocation::Lost, None)] {
        let mut rig = Rig::new(THREE_D);
        rig.present(FRONT, 1);
        let request = rig.hub.ask_capture(0);
        rig.refresh();
        rig.source.location = location;
        rig.head.lose_renderer(&mut rig.source);
        assert!(rig.is_answered(request));
        assert_eq!((rig.published(), rig.hub.screen(0).is_stale), (colour, colour.is_none()));
    }
}
