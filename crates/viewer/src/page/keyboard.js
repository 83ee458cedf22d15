// The guest's keyboard. Keys are named by their physical position, as in `KeyboardEvent.code`.

import { notify } from "./notices.js";
import { SCANCODES } from "./scancodes.js";
import { DEAD_AFTER, session } from "./session.js";
import { runInOrder, inputQueue, waitForPaste } from "./inputqueue.js";

export const MODIFIER = /^(Control|Alt|Shift|Meta)(Left|Right)$/;

/**
 * Fires `stroke` after anything but a modifier has been typed. Fires `escape` before Escape goes down, and a listener
 * can cancel that event to keep the key from the guest.
 */
export const keyboardEvents = new EventTarget();
/** The keys that the guest has been told are down. @type {Set<string>} */
const held = new Set();
let lastStrokeAt = -Infinity;
/** When the session was lost, or Infinity if it has not been since it last opened. */
let closedAt = Infinity;

/** Prepares for a keystroke, and tells the user if the keystroke cannot reach the guest. */
function noteStroke() {
  const { isOpen, about } = session;
  lastStrokeAt = performance.now();
  waitForPaste();
  if (about?.viewOnly)
    notify("keys", "This console is view-only, so the guest gets no keys or clicks.", { seconds: 4 });
  else if (isOpen && !about?.hasKeyboard) notify("keys", "The guest is not reading a keyboard now.", { seconds: 4 });
}

/** @param {string} code @param {boolean} down @param {string} [character] */
function send(code, down, character) {
  if (!down && !held.has(code)) return;
  if (down) held.add(code);
  else held.delete(code);
  session.send({ kind: "key", scancode: SCANCODES.get(code) ?? 0, down, character });
}

/**
 * Presses or releases a key, in order with all other input.
 * @param {string} code
 * @param {boolean} down
 * @param {string} [character] for a machine that takes characters
 */
export function key(code, down, character) {
  if (down && code === "Escape") {
    const isCancelled = !keyboardEvents.dispatchEvent(new Event("escape", { cancelable: true }));
    if (isCancelled) return;
  }
  if (down && !MODIFIER.test(code)) noteStroke();
  if (!session.isOpen) return;
  runInOrder(() => send(code, down, character));
  if (!down && !MODIFIER.test(code)) keyboardEvents.dispatchEvent(new Event("stroke"));
}

/** Presses a key again, if it is still down. @param {string} code @param {string} [character] */
export function repeat(code, character) {
  runInOrder(() => {
    if (held.has(code)) send(code, true, character);
  });
}

/** Presses keys in order, and releases them in reverse. @param {string[]} codes */
export function chord(...codes) {
  for (const code of codes) key(code, true);
  for (const code of codes.reverse()) key(code, false);
}

/** Types text, and leaves it to the server to find the keys. @param {string} text */
export function typeCharacters(text) {
  noteStroke();
  if (session.isOpen) runInOrder(() => session.send({ kind: "text", text }));
  keyboardEvents.dispatchEvent(new Event("stroke"));
}

export const releaseAll = () => runInOrder(() => held.forEach((code) => send(code, false)));

/** Releases keys before a paste. A key whose release waited behind the paste would repeat in the guest. */
export function releaseAllButModifiers() {
  for (const code of held) if (!MODIFIER.test(code)) key(code, false);
}

export const holdsShortcutKey = () => [...held].some((code) => /^(Control|AltLeft|Meta)/.test(code));

/**
 * Presses Ctrl unless the guest has it down. The user may have pressed Ctrl while the focus was elsewhere, or the page
 * may have released it when a paste failed.
 */
export function restoreControl() {
  runInOrder(() => {
    if (!held.has("ControlLeft") && !held.has("ControlRight")) send("ControlLeft", true);
  });
}

inputQueue.addEventListener("drop", releaseAll);
session.on("close", () => {
  held.clear();
  closedAt = Math.min(closedAt, performance.now());
});
session.on("open", () => {
  const mayHaveLost = lastStrokeAt > closedAt - DEAD_AFTER && !session.about?.viewOnly;
  if (mayHaveLost)
    notify("keys", "The link was down, so the last keys that you typed may not have arrived.", { seconds: 8 });
  closedAt = Infinity;
});
