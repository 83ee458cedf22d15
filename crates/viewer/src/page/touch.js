// Touch gestures. One finger works the guest's mouse. Two fingers turn the guest's wheel, or pan and zoom the view.

import { LEFT, RIGHT, Wheel, pointAt } from "./pointer.js";
import { session } from "./session.js";
import { stage } from "./stage.js";
import { isForTouchscreen } from "./touchscreen.js";
import { moveView } from "./view.js";

/** How far a finger may wander and still count as resting, in CSS pixels. */
const SLOP = 10;
/** How near two taps must be to make a double click, in CSS pixels. */
const DOUBLE_TAP_SLOP = 30;
/** A finger that rests for so many milliseconds makes a right click. */
const LONG_PRESS = 500;
/** Two taps within so many milliseconds make a double click. */
const DOUBLE_TAP = 400;
/** The travel of two fingers for one click of the wheel. */
const SCROLL_STEP = 24;
/** A view that is within so many CSS pixels of its edge cannot be panned further. */
const EDGE_TOLERANCE = 2;
/** The room that is kept between the last tap and an on-screen keyboard, in CSS pixels. */
const TAP_MARGIN = 40;

/** @typedef {{start: DOMPoint, now: DOMPoint}} Finger */
/** @type {Map<number, Finger>} */
const fingers = new Map();
/**
 * What the fingers are doing. "one" and "two" count the fingers of a gesture that is still undecided. After "over",
 * nothing happens until all fingers have lifted.
 * @type {"one" | "two" | "drag" | "scroll" | "view" | "over"}
 */
let gesture = "over";
let lastTap = { point: new DOMPoint(), time: -Infinity };
/** The fingers' middle and spread when their movement was last handled. */
let lastPose = { middle: new DOMPoint(), spread: 0 };
let longPressTimer = 0;
let animationFrame = 0;
const wheel = new Wheel();

/** @param {DOMPoint} a @param {DOMPoint} b */
const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

/** The middle of the first two fingers, and the distance between them. */
function pose() {
  const [a, b = a] = [...fingers.values()].map(({ now }) => now);
  return { middle: new DOMPoint((a.x + b.x) / 2, (a.y + b.y) / 2), spread: distance(a, b) };
}

/** @param {DOMPoint} point @param {number} button */
function click(point, button) {
  for (const buttons of [0, button, 0]) pointAt(point, buttons);
}

/**
 * Whether some of the picture is hidden on the side from which the fingers pull.
 * @param {number} right
 * @param {number} down
 */
function canPan(right, down) {
  const [pull, scrolled, maxScroll] =
    Math.abs(right) > Math.abs(down)
      ? [right, stage.scrollLeft, stage.scrollWidth - stage.clientWidth]
      : [down, stage.scrollTop, stage.scrollHeight - stage.clientHeight];
  return pull > 0 ? scrolled > EDGE_TOLERANCE : scrolled < maxScroll - EDGE_TOLERANCE;
}

/** Scrolls or moves the view. Each finger has its own events, so this runs once a frame, when both have moved. */
function scrollOrMoveView() {
  animationFrame = 0;
  if (fingers.size === 0) return;
  const now = pose();
  const right = now.middle.x - lastPose.middle.x;
  const down = now.middle.y - lastPose.middle.y;
  if (gesture === "two") {
    const stretch = Math.abs(now.spread - lastPose.spread);
    const travel = Math.hypot(right, down);
    if (Math.max(stretch, travel) < 1.5 * SLOP) return;
    gesture = stretch > travel || canPan(right, down) || session.about?.viewOnly ? "view" : "scroll";
  }
  if (gesture === "view") moveView(now.spread / lastPose.spread || 1, lastPose.middle, now.middle);
  if (gesture === "scroll") wheel.turn(scrollPoint(), -down / SCROLL_STEP, -right / SCROLL_STEP);
  lastPose = now;
}

/** Where the wheel turns: where the fingers began, however far they move. */
function scrollPoint() {
  const [a, b] = [...fingers.values()].map(({ start }) => start);
  return new DOMPoint((a.x + b.x) / 2, (a.y + b.y) / 2);
}

/** @param {PointerEvent} event */
function onDown(event) {
  const point = new DOMPoint(event.x, event.y);
  clearTimeout(longPressTimer);
  if (gesture === "drag") pointAt(pose().middle, 0);
  fingers.set(event.pointerId, { start: point, now: point });
  lastPose = pose();
  if (fingers.size > 1) {
    gesture = fingers.size === 2 ? "two" : "over";
  } else if (session.about?.viewOnly || !(event.target instanceof HTMLCanvasElement)) {
    gesture = "view";
  } else {
    gesture = "one";
    longPressTimer = setTimeout(() => {
      gesture = "over";
      click(point, RIGHT);
    }, LONG_PRESS);
  }
}

/** @param {PointerEvent} event @param {Finger} finger */
function onMove(event, finger) {
  finger.now = new DOMPoint(event.x, event.y);
  if (gesture === "one" && distance(finger.start, finger.now) > SLOP) {
    clearTimeout(longPressTimer);
    gesture = "drag";
    for (const buttons of [0, LEFT]) pointAt(finger.start, buttons);
  }
  if (gesture === "drag") pointAt(finger.now, LEFT);
  else if (gesture !== "one" && gesture !== "over") animationFrame ||= requestAnimationFrame(scrollOrMoveView);
}

/** @param {PointerEvent} event @param {Finger} finger */
function onUp(event, finger) {
  clearTimeout(longPressTimer);
  if (animationFrame) {
    cancelAnimationFrame(animationFrame);
    scrollOrMoveView();
  }
  if (gesture === "drag") pointAt(finger.now, 0);
  if (gesture === "one" && event.type === "pointerup") {
    // No finger hits the same pixel twice, as a double click must.
    const isSecond =
      event.timeStamp - lastTap.time < DOUBLE_TAP && distance(lastTap.point, finger.start) < DOUBLE_TAP_SLOP;
    lastTap = { point: isSecond ? lastTap.point : finger.start, time: event.timeStamp };
    click(lastTap.point, LEFT);
  }
  fingers.delete(event.pointerId);
  gesture = "over";
}

/** @param {PointerEvent} event */
function onTouch(event) {
  const finger = fingers.get(event.pointerId);
  if (event.pointerType !== "touch" || (event.target instanceof Element && event.target.closest("button"))) return;
  // This suppresses the emulated mouse events, which would move the focus and close a phone's keyboard.
  event.preventDefault();
  if (event.type === "pointerdown" && !isForTouchscreen(event)) onDown(event);
  else if (finger && event.type === "pointermove") onMove(event, finger);
  else if (finger) onUp(event, finger);
}

for (const name of /** @type {const} */ (["pointerdown", "pointermove", "pointerup", "pointercancel"]))
  stage.addEventListener(name, onTouch);
// A keyboard that slides in must not hide what was tapped.
new ResizeObserver(() => {
  const { bottom } = stage.getBoundingClientRect();
  if (document.body.classList.contains("on-screen"))
    stage.scrollBy(0, Math.max(0, lastTap.point.y + TAP_MARGIN - bottom));
  lastTap.point.y = Math.min(lastTap.point.y, bottom - TAP_MARGIN);
}).observe(stage);
