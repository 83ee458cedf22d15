// Short messages over the picture. Each has a key, so that a later notice with that key replaces it.

import { copyOf, element, inside } from "./dom.js";
import { focusGuest } from "./stage.js";

/** @type {Map<unknown, {card: HTMLElement, timer?: number}>} */
const shown = new Map();
/** What the button of a notice said when the mouse last went down on such a button. @type {string | null} */
let pressedLabel = null;

/**
 * Shows a notice, in place of any with this key. Without `seconds` the notice stays until it is dismissed. With
 * `progress`, from 0 to 1, the user cannot dismiss the notice.
 * @param {unknown} key
 * @param {string} text
 * @param {{seconds?: number, progress?: number, isProblem?: boolean, action?: [string, () => unknown]}} [options]
 */
export function notify(key, text, { seconds, progress, isProblem, action } = {}) {
  const card = shown.get(key)?.card ?? element("notices").appendChild(copyOf("notice"));
  clearTimeout(shown.get(key)?.timer);
  const timer = seconds && setTimeout(dismiss, seconds * 1000, key);
  shown.set(key, { card, timer });
  card.classList.toggle("problem", Boolean(isProblem));
  // Without this, a screen reader would announce every step of the progress.
  card.ariaBusy = String(progress !== undefined);
  inside(card, "p").textContent = text;
  Object.assign(inside(card, "progress"), { hidden: progress === undefined, value: progress ?? 0 });
  Object.assign(inside(card, ".close"), { hidden: progress !== undefined, onclick: () => dismiss(key) });
  const button = Object.assign(inside(card, ".action"), { hidden: !action });
  // The button may move or change its meaning under a press, which then ends in no click or in one for another action.
  button.onmousedown = (event) => {
    event.preventDefault();
    pressedLabel = button.textContent;
  };
  button.onclick = (event) => {
    // The next Enter is meant for the guest, and this button may stand for something else by then.
    focusGuest();
    const isByKeyboard = event.detail === 0;
    if (isByKeyboard || pressedLabel === button.textContent) action?.[1]();
  };
  if (action && button.textContent !== action[0]) button.textContent = action[0];
}

/** @param {unknown} key */
export function dismiss(key) {
  const notice = shown.get(key);
  shown.delete(key);
  clearTimeout(notice?.timer);
  if (notice?.card.contains(document.activeElement)) focusGuest();
  notice?.card.remove();
}
