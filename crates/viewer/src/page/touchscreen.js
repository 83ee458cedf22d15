// The mode in which fingers touch the guest's own touchscreen. Outside it, `touch.js` makes a mouse of them.

import { element } from "./dom.js";
import { sendPointer, spotAt } from "./pointing.js";
import { session } from "./session.js";
import { stage } from "./stage.js";
import { preference } from "./stored.js";

const SLOTS = 10;
/** The ids of touches start again from 0 here. */
const ID_LIMIT = 1 << 16;

const button = element("touch");
const touchPreference = preference("touch");
let isOn = touchPreference.value === "true";
/** The finger in each of the guest's slots. @type {({pointerId: number, finger: import("./session.js").Finger} | null)[]} */
const slots = Array(SLOTS).fill(null);
let nextId = 0;

/** Whether a finger that comes down with this event goes to the touchscreen. @param {PointerEvent} event */
export const isForTouchscreen = (event) =>
  isOn &&
  Boolean(session.about?.hasTouchscreen && !session.about.viewOnly) &&
  event.target instanceof HTMLCanvasElement;

/** @param {PointerEvent} event */
function onTouch(event) {
  if (event.pointerType !== "touch") return;
  const isNew = event.type === "pointerdown" && isForTouchscreen(event);
  const index = slots.findIndex((slot) => (isNew ? slot === null : slot?.pointerId === event.pointerId));
  if (index < 0) return;
  const spot = /up|cancel/.test(event.type) ? null : spotAt(event);
  const id = slots[index]?.finger.id ?? nextId++ % ID_LIMIT;
  slots[index] = spot && { pointerId: event.pointerId, finger: { id, spot } };
  sendPointer({ kind: "touch", fingers: slots.map((slot) => slot?.finger ?? null) });
}

function showButton() {
  const isUsable = navigator.maxTouchPoints > 0 && session.about?.hasTouchscreen;
  Object.assign(button, { hidden: !isUsable, ariaPressed: String(isOn) });
}

for (const name of /** @type {const} */ (["pointerdown", "pointermove", "pointerup", "pointercancel"]))
  stage.addEventListener(name, onTouch);
button.onclick = () => {
  isOn = !isOn;
  touchPreference.value = String(isOn);
  showButton();
};
session.on("about", showButton);
session.on("close", () => slots.fill(null));
