// A pen, with its pressure, its tilt and its eraser. Where the guest has no pen, or the user has turned this off,
// `pointer.js` makes a mouse of it.

import { element } from "./dom.js";
import { sendPointer, spotAt } from "./pointing.js";
import { session } from "./session.js";
import { stage } from "./stage.js";
import { preference } from "./stored.js";

// The bits of the DOM's `buttons`.
const TIP = 1 << 0;
const FIRST_BARREL_BUTTON = 1 << 1;
const SECOND_BARREL_BUTTON = 1 << 2;
const ERASER = 1 << 5;

const button = element("pen");
const penPreference = preference("pen");
let isOn = penPreference.value !== "false";
let hasSeenPen = false;
/** The guest has been told that the pen is near. */
let isNear = false;

/** Whether the guest gets this event from its pen. @param {PointerEvent} event */
export const isForPen = (event) =>
  event.pointerType === "pen" && isOn && Boolean(session.about?.hasPen) && document.pointerLockElement === null;

/** @param {PointerEvent} event @param {number} buttons */
function sendPose(event, buttons) {
  const spot = spotAt(event);
  if (!spot) return;
  isNear = true;
  sendPointer({
    kind: "pen",
    pose: {
      spot,
      // A pen that hovers with a button down is said to press with 0.5.
      pressure: buttons & (TIP | ERASER) ? event.pressure : 0,
      tilt: [event.tiltX, event.tiltY],
      isEraser: Boolean(buttons & ERASER),
      buttons: [Boolean(buttons & FIRST_BARREL_BUTTON), Boolean(buttons & SECOND_BARREL_BUTTON)],
    },
  });
}

function leave() {
  if (isNear) sendPointer({ kind: "pen", pose: null });
  isNear = false;
}

/** @param {PointerEvent} event */
function onPen(event) {
  if (event.pointerType !== "pen") return;
  if (!hasSeenPen) {
    hasSeenPen = true;
    showButton();
  }
  const canvas = event.target;
  if (!isForPen(event) || !(canvas instanceof HTMLCanvasElement) || /out|cancel/.test(event.type)) return leave();
  if (event.type === "pointerdown") canvas.setPointerCapture(event.pointerId);
  // A browser gives one event a frame, with the points in between. It keeps those to itself over plain HTTP.
  const points = event.getCoalescedEvents?.() ?? [];
  for (const point of points.length > 0 ? points : [event]) sendPose(point, event.buttons);
}

function showButton() {
  Object.assign(button, { hidden: !hasSeenPen || !session.about?.hasPen, ariaPressed: String(isOn) });
}

for (const name of /** @type {const} */ (["pointerdown", "pointermove", "pointerup", "pointercancel", "pointerout"]))
  stage.addEventListener(name, onPen);
button.onclick = () => {
  leave();
  isOn = !isOn;
  penPreference.value = String(isOn);
  showButton();
};
session.on("about", showButton);
