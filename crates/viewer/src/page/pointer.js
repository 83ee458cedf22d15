// The mouse and its wheel. `touch.js` makes the same of fingers.

import { desk } from "./desk.js";
import { element } from "./dom.js";
import { strokes } from "./keyboard.js";
import { session } from "./session.js";
import { focusGuest, stage } from "./stage.js";
import { inOrder } from "./turns.js";
import { isTyping } from "./typing.js";

// RFB's bits for the buttons.
export const LEFT = 1 << 0;
const MIDDLE = 1 << 1;
export const RIGHT = 1 << 2;
/** The bits for the wheel down, left and right follow this one. */
const WHEEL_UP = 1 << 3;
const BACK = 1 << 7;
const FORWARD = 1 << 8;
/** RFB's bit for each bit of the DOM's `buttons`. */
const DOM_BUTTONS = [LEFT, RIGHT, MIDDLE, BACK, FORWARD];
/** The pixels that browsers scroll for one click of a wheel, which is three lines. */
const WHEEL_STEP = 120;
/** On a Mac, a wheel that is turned slowly scrolls 4 pixels a click. */
const SMALLEST_CLICK = 4 / WHEEL_STEP;
const MAX_CLICKS = 100;

/** The buttons that the guest has been told are down. */
let buttons = 0;

const isCaptured = () => document.pointerLockElement === stage;

/**
 * The guest's pixel that is nearest to a point of the window, on whichever head.
 * @param {{x: number, y: number}} point
 */
function locate({ x, y }) {
  const candidates = desk.heads
    .filter((head) => head.canvas.width > 0)
    .map(({ index, canvas }) => {
      const box = canvas.getBoundingClientRect();
      const pixel = (/** @type {number} */ share, /** @type {number} */ pixels) =>
        Math.max(0, Math.min(pixels - 1, Math.floor(share * pixels + 1e-6)));
      return {
        distance: Math.hypot(Math.max(box.left - x, 0, x - box.right), Math.max(box.top - y, 0, y - box.bottom)),
        place: {
          head: index,
          x: pixel((x - box.left) / box.width, canvas.width),
          y: pixel((y - box.top) / box.height, canvas.height),
        },
      };
    });
  return candidates.sort((a, b) => a.distance - b.distance)[0]?.place;
}

/**
 * Sends pointer input. A click must not overtake the keys of a paste, but cannot wait for a paste that is typed.
 * @param {import("./session.js").Request} request
 */
const send = (request) => (isTyping() ? session.send(request) : inOrder(() => session.send(request)));

/**
 * Moves the guest's pointer to a point of the window, with these buttons down.
 * @param {{x: number, y: number}} point
 * @param {number} pressed
 */
export function pointAt(point, pressed) {
  const place = locate(point);
  if (isCaptured()) send({ kind: "slide", x: 0, y: 0, buttons: pressed });
  else if (place) send({ kind: "point", ...place, buttons: pressed });
  if (buttons & ~pressed) strokes.dispatchEvent(new Event("stroke"));
  buttons = pressed;
}

/** Turns distances into clicks of the wheel, and keeps what is left over. */
export class Wheel {
  #rest = [0, 0];
  #lastTurn = -Infinity;

  /** @param {{x: number, y: number}} point @param {number} down @param {number} right both in clicks */
  turn(point, down, right) {
    const isFirst = performance.now() - this.#lastTurn > 500;
    if (isFirst) this.#rest = [0, 0];
    this.#lastTurn = performance.now();
    [down, right].forEach((distance, axis) => {
      const total = this.#rest[axis] + distance;
      // The first movement of a gesture makes at least one click, along its main axis.
      const least = isFirst && Math.abs(distance) >= Math.max(Math.abs(down), Math.abs(right), SMALLEST_CLICK) ? 1 : 0;
      const clicks = Math.sign(distance) * Math.max(least, Math.ceil(total * Math.sign(distance) - 0.5));
      this.#rest[axis] = total - clicks;
      const held = buttons;
      for (let i = 0; i < Math.min(Math.abs(clicks), MAX_CLICKS); i++) {
        pointAt(point, held | (WHEEL_UP << (axis * 2 + Number(clicks > 0))));
        pointAt(point, held);
      }
    });
  }
}

/** @param {PointerEvent} event */
function onPointer(event) {
  const isOurs = event.target instanceof HTMLCanvasElement || isCaptured() || buttons !== 0;
  // A button that went down elsewhere is not the guest's. Another button of a chord comes as a move.
  const isForeignDrag = event.type === "pointermove" && event.buttons !== 0 && buttons === 0 && !isCaptured();
  if (event.pointerType === "touch" || !isOurs || isForeignDrag) return;
  const pressed = DOM_BUTTONS.reduce((mask, bit, index) => (event.buttons & (1 << index) ? mask | bit : mask), 0);
  if (event.type === "pointerdown" && !isCaptured())
    /** @type {Element} */ (event.target).setPointerCapture(event.pointerId);
  if (isCaptured()) {
    buttons = pressed;
    send({ kind: "slide", x: Math.round(event.movementX), y: Math.round(event.movementY), buttons });
  } else {
    pointAt(event, pressed);
  }
}

const wheel = new Wheel();

/** @param {WheelEvent} event */
function onWheel(event) {
  if (session.about?.viewOnly || !(event.target instanceof HTMLCanvasElement || isCaptured())) return;
  event.preventDefault();
  // Firefox counts in lines only if it is asked for the unit first. How many a click has is then in its old fields.
  const unit = [1, WHEEL_STEP / 3, stage.clientHeight][event.deltaMode];
  const { wheelDeltaY, wheelDeltaX } = /** @type {{wheelDeltaY?: number, wheelDeltaX?: number}} */ (
    event.isTrusted && unit !== 1 ? event : {}
  );
  const clicks = (/** @type {number} */ delta, old = 0) => (old ? -old : delta * unit) / WHEEL_STEP;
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
// The guest's cursor is then drawn into the picture.
document.addEventListener("pointerlockchange", () =>
  desk.heads.forEach((head) => head.connection?.setRelative(isCaptured())),
);
session.on("about", ({ hasMouse }) => (element("capture").hidden = !hasMouse));
session.on("close", () => {
  buttons = 0;
  if (isCaptured()) document.exitPointerLock();
});
