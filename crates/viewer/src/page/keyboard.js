// The guest's keyboard. Keys are named by their place, as in `KeyboardEvent.code`.

import { notify } from "./notices.js";
import { SCANCODES } from "./scancodes.js";
import { DEAD_AFTER, session } from "./session.js";
import { inOrder, turns, waitForPaste } from "./turns.js";

export const MODIFIER = /^(Control|Alt|Shift|Meta)(Left|Right)$/;

/**
 * Fires `stroke` after anything but a modifier has been typed. Before Escape it fires `escape`, which a listener can
 * cancel to keep the key from the guest.
 */
export const strokes = new EventTarget();
/** The keys that the guest has been told are down. @type {Set<string>} */
const held = new Set();
let lastStroke = -Infinity;
let lastClose = Infinity;

/** Prepares for a keystroke, and tells the user if it cannot reach the guest. */
function noteStroke() {
  const { isOpen, about } = session;
  lastStroke = performance.now();
  waitForPaste();
  if (about?.viewOnly)
    notify("keys", "This console is view-only, so the guest gets no keys or clicks.", { seconds: 4 });
  else if (isOpen && !about?.hasKeyboard) notify("keys", "The guest is not reading a keyboard now.", { seconds: 4 });
}

/** @param {string} code @param {boolean} down @param {string} [character] */
function send(code, down, character) {
  if (down) held.add(code);
  else if (!held.delete(code)) return;
  session.send({ kind: "key", scancode: SCANCODES.get(code) ?? 0, down, character });
}

/**
 * Presses or releases a key, in order with all other input.
 * @param {string} code
 * @param {boolean} down
 * @param {string} [character] for a machine that takes characters
 */
export function key(code, down, character) {
  if (down && code === "Escape" && !strokes.dispatchEvent(new Event("escape", { cancelable: true }))) return;
  if (down && !MODIFIER.test(code)) noteStroke();
  if (!session.isOpen) return;
  inOrder(() => send(code, down, character));
  if (!down && !MODIFIER.test(code)) strokes.dispatchEvent(new Event("stroke"));
}

/** Presses a key again, if it is still down. @param {string} code @param {string} [character] */
export const repeat = (code, character) => inOrder(() => held.has(code) && send(code, true, character));

/** Presses keys in order, and releases them in reverse. @param {string[]} codes */
export function chord(...codes) {
  for (const code of codes) key(code, true);
  for (const code of codes.reverse()) key(code, false);
}

/** Types characters whose keys the server finds. @param {string} text */
export function characters(text) {
  noteStroke();
  if (session.isOpen) inOrder(() => session.send({ kind: "text", text }));
  strokes.dispatchEvent(new Event("stroke"));
}

export const releaseAll = () => inOrder(() => held.forEach((code) => send(code, false)));

/** Releases keys before a paste. A key whose release waited behind the paste would repeat in the guest. */
export function releaseAllButModifiers() {
  for (const code of held) if (!MODIFIER.test(code)) key(code, false);
}

export const holdsShortcutKey = () => [...held].some((code) => /^(Control|AltLeft|Meta)/.test(code));

/**
 * Presses Ctrl unless the guest has it down. It may have gone down while the focus was elsewhere, or been released when
 * a paste failed.
 */
export const restoreControl = () =>
  inOrder(() => held.has("ControlLeft") || held.has("ControlRight") || send("ControlLeft", true));

turns.addEventListener("drop", releaseAll);
session.on("close", () => {
  held.clear();
  lastClose = Math.min(lastClose, performance.now());
});
session.on("open", () => {
  const mayHaveLost = lastStroke > lastClose - DEAD_AFTER && !session.about?.viewOnly;
  if (mayHaveLost)
    notify("keys", "The link was down, so the last keys that you typed may not have arrived.", { seconds: 8 });
  lastClose = Infinity;
});
