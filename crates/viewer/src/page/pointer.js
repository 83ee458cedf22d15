// The mouse and its wheel. `touch.js` turns fingers into the same input.

import { desk } from "./desk.js";
import { element } from "./dom.js";
import { keyboardEvents } from "./keyboard.js";
import { isForPen } from "./pen.js";
import { pixelAt, sendPointer } from "./pointing.js";
import { session } from "./session.js";
import { focusGuest, stage } from "./stage.js";

// The bits of RFB's button-mask.
export const LEFT = 1 << 0;
const MIDDLE = 1 << 1;
export const RIGHT = 1 << 2;
const WHEEL_UP = 1 << 3;
const WHEEL_DOWN = 1 << 4;
const WHEEL_LEFT = 1 << 5;
const WHEEL_RIGHT = 1 << 6;
const BACK = 1 << 7;
const FORWARD = 1 << 8;
/** RFB's bit for each bit of the DOM's `buttons`. */
const DOM_BUTTONS = [LEFT, RIGHT, MIDDLE, BACK, FORWARD];
/** The wheel's bits for each axis, vertical first. */
const WHEEL_BUTTONS = [
  { negative: WHEEL_UP, positive: WHEEL_DOWN },
  { negative: WHEEL_LEFT, positive: WHEEL_RIGHT },
];
const LINES_PER_CLICK = 3;
/** The pixels that browsers scroll for one click of a wheel. */
const WHEEL_STEP = 120;
/** On a Mac, a wheel that is turned slowly scrolls 4 pixels a click. */
const SMALLEST_CLICK = 4 / WHEEL_STEP;
/** The most clicks that one movement makes along an axis. */
const MAX_CLICKS = 100;
/** After so many milliseconds without a movement of the wheel, a new gesture begins. */
const GESTURE_PAUSE = 500;

/** The buttons that the guest has been told are down. */
let buttons = 0;

const isCaptured = () => document.pointerLockElement === stage;

/**
 * Moves the guest's pointer to a point of the window, with these buttons down.
 * @param {{x: number, y: number}} point
 * @param {number} pressed
 */
export function pointAt(point, pressed) {
  const place = pixelAt(point);
  if (isCaptured()) sendPointer({ kind: "slide", x: 0, y: 0, buttons: pressed });
  else if (place) sendPointer({ kind: "point", ...place, buttons: pressed });
  const released = buttons & ~pressed;
  if (released) keyboardEvents.dispatchEvent(new Event("stroke"));
  buttons = pressed;
}

/** Turns distances into clicks of the wheel, and keeps what is left over. */
export class Wheel {
  #remainder = [0, 0];
  #lastTurnAt = -Infinity;

  /** @param {{x: number, y: number}} point @param {number} down @param {number} right both in clicks */
  turn(point, down, right) {
    const isFirst = performance.now() - this.#lastTurnAt > GESTURE_PAUSE;
    if (isFirst) this.#remainder = [0, 0];
    this.#lastTurnAt = performance.now();
    [down, right].forEach((distance, axis) => {
      const total = this.#remainder[axis] + distance;
      // The first movement of a gesture makes at least one click, along its main axis.
      const isMainAxis = Math.abs(distance) >= Math.max(Math.abs(down), Math.abs(right), SMALLEST_CLICK);
      const minClicks = isFirst && isMainAxis ? 1 : 0;
      const direction = Math.sign(distance);
      const clicks = direction * Math.max(minClicks, Math.ceil(total * direction - 0.5));
      this.#remainder[axis] = total - clicks;
      const button = clicks > 0 ? WHEEL_BUTTONS[axis].positive : WHEEL_BUTTONS[axis].negative;
      const held = buttons;
      for (let i = 0; i < Math.min(Math.abs(clicks), MAX_CLICKS); i++) {
        pointAt(point, held | button);
        pointAt(point, held);
      }
    });
  }
}

/** @param {PointerEvent} event */
function onPointer(event) {
  const isForGuest = event.target instanceof HTMLCanvasElement || isCaptured() || buttons !== 0;
  // A button that went down elsewhere is not the guest's. A second button that goes down comes as a `pointermove`.
  const isForeignDrag = event.type === "pointermove" && event.buttons !== 0 && buttons === 0 && !isCaptured();
  if (event.pointerType === "touch" || isForPen(event) || !isForGuest || isForeignDrag) return;
  const pressed = DOM_BUTTONS.reduce((mask, bit, index) => (event.buttons & (1 << index) ? mask | bit : mask), 0);
  if (event.type === "pointerdown" && !isCaptured())
    /** @type {Element} */ (event.target).setPointerCapture(event.pointerId);
  if (isCaptured()) {
    buttons = pressed;
    sendPointer({ kind: "slide", x: Math.round(event.movementX), y: Math.round(event.movementY), buttons });
  } else {
    pointAt(event, pressed);
  }
}

const wheel = new Wheel();

/** @param {WheelEvent} event */
function onWheel(event) {
  if (session.about?.viewOnly || !(event.target instanceof HTMLCanvasElement || isCaptured())) return;
  event.preventDefault();
  // Firefox counts in lines only if `deltaMode` is read before the deltas. The lines in a click vary, so the clicks are
  // then taken from the legacy fields `wheelDeltaX` and `wheelDeltaY`. The modes are pixels, lines and pages.
  const pixelsPerUnit = [1, WHEEL_STEP / LINES_PER_CLICK, stage.clientHeight][event.deltaMode];
  const { wheelDeltaY, wheelDeltaX } = /** @type {{wheelDeltaY?: number, wheelDeltaX?: number}} */ (
    event.isTrusted && pixelsPerUnit !== 1 ? event : {}
  );
  const clicks = (/** @type {number} */ delta, legacyDelta = 0) =>
    (legacyDelta ? -legacyDelta : delta * pixelsPerUnit) / WHEEL_STEP;
  wheel.turn(event, clicks(event.deltaY, wheelDeltaY), clicks(event.deltaX, wheelDeltaX));
}

for (const name of /** @type {const} */ (["pointerdown", "pointermove", "pointerup", "pointercancel"]))
  stage.addEventListener(name, onPointer);
stage.addEventListener("wheel", onWheel, { passive: false });
// The browser would open its menu, paste, or go back.
for (const name of ["contextmenu", "mouseup", "auxclick"])
  stage.addEventListener(name, (event) => event.preventDefault());
stage.onmousedown = (event) => {
  event.preventDefault();
  focusGuest();
};
element("capture").onclick = () => stage.requestPointerLock();
// While the pointer is captured, the server draws the guest's cursor into the picture.
document.addEventListener("pointerlockchange", () =>
  desk.heads.forEach((head) => head.connection?.setRelative(isCaptured())),
);
session.on("about", ({ hasMouse }) => (element("capture").hidden = !hasMouse));
session.on("close", () => {
  buttons = 0;
  if (isCaptured()) document.exitPointerLock();
});
