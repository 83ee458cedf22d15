// What the mouse, the pen and the fingers share: finding a point of the window on a head, and sending it in order.

import { desk } from "./desk.js";
import { runInOrder } from "./inputqueue.js";
import { session } from "./session.js";
import { isTyping } from "./typing.js";

/**
 * The head that is nearest to a point of the window, and the point as fractions of that head's width and height.
 * @param {{x: number, y: number}} point
 */
function nearestHead({ x, y }) {
  const candidates = desk.heads
    .filter((head) => head.canvas.width > 0)
    .map((head) => {
      const box = head.canvas.getBoundingClientRect();
      const distance = Math.hypot(Math.max(box.left - x, 0, x - box.right), Math.max(box.top - y, 0, y - box.bottom));
      return { head, distance, across: (x - box.left) / box.width, down: (y - box.top) / box.height };
    });
  return candidates.sort((a, b) => a.distance - b.distance).at(0);
}

/** The guest's pixel that is nearest to a point of the window. @param {{x: number, y: number}} point */
export function pixelAt(point) {
  const nearest = nearestHead(point);
  if (!nearest) return null;
  const { index, canvas } = nearest.head;
  const pixel = (/** @type {number} */ fraction, /** @type {number} */ pixels) =>
    Math.max(0, Math.min(pixels - 1, Math.floor(fraction * pixels + 1e-6)));
  return { head: index, x: pixel(nearest.across, canvas.width), y: pixel(nearest.down, canvas.height) };
}

/** The same, without rounding to a pixel. @param {{x: number, y: number}} point */
export function spotAt(point) {
  const nearest = nearestHead(point);
  return nearest ? { head: nearest.head.index, across: nearest.across, down: nearest.down } : null;
}

/**
 * Sends pointer input. A click must not overtake the keys of a paste, but cannot wait for a paste that is typed.
 * @param {import("./session.js").Request} request
 */
export const sendPointer = (request) => (isTyping() ? session.send(request) : runInOrder(() => session.send(request)));
