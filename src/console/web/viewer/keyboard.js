// The user's keys, sent to the guest by their place on the keyboard. `text.js` has those without one.

import { keyField } from "./dom.js";
import { notify } from "./notices.js";
import { SCANCODES } from "./scancodes.js";
import { session } from "./session.js";
import { desk } from "./desk.js";

const IS_MAC = navigator.userAgent.includes("Mac OS");
const MODIFIER = /^(Control|Alt|Shift|Meta)(Left|Right)$/;
/** What a key event has as its `keyCode` if an input method has taken it. */
const COMPOSING = 229;

/** Fires `stroke` after anything but a modifier has been typed. */
export const strokes = new EventTarget();
/** What the guest has been told is down. @type {Set<string>} */
const held = new Set();
let [turn, waiting] = [Promise.resolve(true), 0];
/** When a lock key was last pressed; the guest's lights take a moment to follow. */
let locksChanged = -Infinity;
let isAccentOpen = false;
/** The place of the last key that an input method has taken. */
let takenCode = "";
let mayHaveLostKeys = false;

/**
 * Runs `step` after the keys so far, and holds later ones back until it has ended. If it gives false, they are
 * dropped: an Enter that was meant to follow a paste must not follow half of it.
 * @param {() => boolean | Promise<boolean>} step
 */
export async function inTurn(step) {
  const { signal } = session;
  waiting++;
  turn = turn.then((isGoing) => isGoing && !signal.aborted && step());
  const hasWorked = await turn;
  if (--waiting > 0) return hasWorked;
  turn = Promise.resolve(true);
  if (!hasWorked) releaseAll();
  return hasWorked;
}

/** @param {() => void} action */
function inOrder(action) {
  if (waiting === 0) action();
  else inTurn(() => (action(), true));
}

function noteStroke() {
  const { isOpen, silence, about } = session;
  mayHaveLostKeys ||= !isOpen || silence > 0;
  if (about?.viewOnly) notify("keys", "This console is view-only, so the guest gets no keys or clicks.", { seconds: 4 });
  else if (isOpen && !about?.hasKeyboard) notify("keys", "The guest is not reading a keyboard now.", { seconds: 4 });
}

/** @param {string} code @param {boolean} down */
export function key(code, down) {
  if (code.endsWith("Lock")) locksChanged = performance.now();
  if (down && !MODIFIER.test(code)) noteStroke();
  if (!session.isOpen) return;
  inOrder(() => {
    if (down) held.add(code);
    else if (!held.delete(code)) return;
    session.send({ kind: "key", scancode: SCANCODES.get(code) ?? 0, down });
  });
  if (!down && !MODIFIER.test(code)) strokes.dispatchEvent(new Event("stroke"));
}

/** Presses keys in order, and releases them in reverse. @param {string[]} codes */
export function chord(...codes) {
  for (const code of codes) key(code, true);
  for (const code of codes.reverse()) key(code, false);
}

/** The server finds the keys for these characters. @param {string} text */
export function characters(text) {
  noteStroke();
  if (session.isOpen) inOrder(() => session.send({ kind: "text", text }));
  strokes.dispatchEvent(new Event("stroke"));
}

function releaseAll() {
  inOrder(() => {
    for (const code of held) session.send({ kind: "key", scancode: SCANCODES.get(code) ?? 0, down: false });
    held.clear();
  });
}

export const holdsShortcutKey = () => [...held].some((code) => /^(Control|AltLeft|Meta)/.test(code));

/** A dead key goes to the guest like any other, since the guest's own layout may be the only right one. The browser makes a letter of it too. */
export const accent = {
  /** While it is, what the browser composes is not for the guest. */
  get isOpen() {
    return isAccentOpen;
  },
  /** Chromium shows that a key was a dead one only by what it starts to compose. @param {string} draft */
  recognise(draft) {
    if (isAccentOpen || !takenCode || !/^[´`^~¨¸ˇ˘˙˚˝˛¯°ˆ˜]$/.test(draft)) return;
    isAccentOpen = true;
    chord(takenCode);
  },
  close: () => (isAccentOpen = false),
};

/** `keyCode` names the Latin letter of a shortcut on any layout, as the browser's own shortcuts do. @param {KeyboardEvent} event */
const letterOf = (event) => String.fromCharCode(event.keyCode);

/** @param {KeyboardEvent} event */
export function isPaste(event) {
  if (event.key === "Insert") return event.shiftKey && !event.ctrlKey;
  return letterOf(event) === "V" && (IS_MAC ? event.metaKey : event.ctrlKey) && !event.altKey;
}

/** The key's place, or that of the usual key with its name. @param {KeyboardEvent} event */
function placeOf({ code, key }) {
  // An on-screen keyboard may name a place, but presses no Shift.
  const isOnScreen = keyField.inputMode === "text" && [...key].length === 1;
  return isOnScreen ? undefined : [code, key, `${key}Left`].find((name) => SCANCODES.has(name));
}

/** Brings the guest's locks in line with this keyboard's. @param {KeyboardEvent} event */
function matchLocks(event) {
  const lights = desk.heads[0]?.connection?.lights;
  if (!lights || !event.code || event.code.endsWith("Lock") || performance.now() - locksChanged < 2000) return;
  if (event.getModifierState("CapsLock") !== lights.capsLock) chord("CapsLock");
  if (event.code.startsWith("Numpad") && (IS_MAC || event.getModifierState("NumLock")) !== lights.numLock) chord("NumLock");
}

/** On a Mac, Command with C, X or V is the guest's Ctrl. Ctrl goes down first, or the guest would see a tap of Super. @param {string} code */
function pressWithControl(code) {
  key("ControlLeft", true);
  for (const command of ["MetaLeft", "MetaRight"]) key(command, false);
  chord(code);
  key("ControlLeft", false);
}

/** @param {KeyboardEvent} event */
function onKeyDown(event) {
  const [code, isComposing] = [placeOf(event), event.isComposing || event.keyCode === COMPOSING];
  isAccentOpen = Boolean(code) && (event.key === "Dead" || (isAccentOpen && (isComposing || MODIFIER.test(event.code))));
  takenCode = (isComposing && code) || "";
  if (isComposing && !isAccentOpen) return;
  // Only the browser's own paste gives a page the clipboard without asking.
  if (!isPaste(event) || event.repeat) event.preventDefault();
  if (!code) {
    if ([...event.key].length === 1) keyField.dispatchEvent(new CustomEvent("character", { detail: event.key }));
  } else if (IS_MAC && code === "CapsLock") {
    // macOS reports the lock's state, not the key's.
    chord(code);
  } else if (event.repeat) {
    // The guest repeats a held key by itself.
  } else if (IS_MAC && event.metaKey && "CXV".includes(letterOf(event))) {
    pressWithControl(code);
  } else if (isComposing || (!event.code && !MODIFIER.test(code))) {
    // Its release may never come.
    chord(code);
  } else {
    matchLocks(event);
    // Windows sends AltGr as left Control and right Alt.
    if (event.key === "AltGraph") key("ControlLeft", false);
    key(code, true);
  }
}

/** @param {KeyboardEvent} event */
function onKeyUp(event) {
  event.preventDefault();
  const code = SCANCODES.has(event.code) ? event.code : placeOf(event);
  if (IS_MAC && code === "CapsLock") chord(code);
  else if (code) key(code, false);
  // macOS sends no release for keys that were pressed with Command.
  if (IS_MAC && event.key === "Meta") releaseAll();
}

keyField.addEventListener("keydown", onKeyDown);
keyField.addEventListener("keyup", onKeyUp);
// The releases would go elsewhere.
keyField.addEventListener("blur", releaseAll);
session.on("close", () => held.clear());
session.on("beat", () => session.isOpen && (mayHaveLostKeys = false));
session.on("open", () => {
  if (mayHaveLostKeys && !session.about?.viewOnly) notify("keys", "What you typed while the link was down has not been sent.", { seconds: 8 });
});
