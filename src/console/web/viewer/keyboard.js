// The user's keys, sent to the guest by their place on the keyboard. `text.js` has those without one.

import { desk } from "./desk.js";
import { keyField } from "./dom.js";
import { notify } from "./notices.js";
import { SCANCODES } from "./scancodes.js";
import { DEAD_AFTER, session } from "./session.js";
import { inOrder, inTurn, turns } from "./turns.js";

const IS_MAC = navigator.userAgent.includes("Mac OS");
const MODIFIER = /^(Control|Alt|Shift|Meta)(Left|Right)$/;
/** What a key event has as its `keyCode` if an input method has taken it. */
const COMPOSING = 229;
/** A program fetches what it pastes only after the keys, and what is typed meanwhile would come first. */
const PASTE_TIME = 300;

/** Fires `stroke` after anything but a modifier has been typed, and before Escape an `escape` that can keep it from the guest. */
export const strokes = new EventTarget();
/** What the guest has been told is down. @type {Set<string>} */
const held = new Set();
/** When a lock key was last pressed; the guest's lights take a moment to follow. */
let locksChanged = -Infinity;
let isAccentOpen = false;
/** The place of the last key that an input method has taken. */
let takenCode = "";
let [lastStroke, lastClose] = [-Infinity, Infinity];
/** Until this has ended, the last paste may not have landed. @type {Promise<boolean> | null} */
let landing = null;

/** Call it before anything that must not overtake the last paste. */
export function waitForPaste() {
  const last = landing;
  if (last) inTurn(() => last);
}

/** Call it after the keys of a paste. */
export function notePaste() {
  const own = (landing = inTurn(() => true).then(() => new Promise((resolve) => setTimeout(resolve, PASTE_TIME, true))));
  own.then(() => landing === own && (landing = null));
}

function noteStroke() {
  const { isOpen, about } = session;
  lastStroke = performance.now();
  waitForPaste();
  if (about?.viewOnly) notify("keys", "This console is view-only, so the guest gets no keys or clicks.", { seconds: 4 });
  else if (isOpen && !about?.hasKeyboard) notify("keys", "The guest is not reading a keyboard now.", { seconds: 4 });
}

/** @param {string} code @param {boolean} down */
function send(code, down) {
  if (down) held.add(code);
  else if (!held.delete(code)) return;
  session.send({ kind: "key", scancode: SCANCODES.get(code) ?? 0, down });
}

/** @param {string} code @param {boolean} down */
export function key(code, down) {
  if (code.endsWith("Lock")) locksChanged = performance.now();
  if (down && code === "Escape" && !strokes.dispatchEvent(new Event("escape", { cancelable: true }))) return;
  if (down && !MODIFIER.test(code)) noteStroke();
  if (!session.isOpen) return;
  inOrder(() => send(code, down));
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

const releaseAll = () => inOrder(() => held.forEach((code) => send(code, false)));

/** A key whose release waited behind a paste would repeat in the guest. */
export function releaseAllButModifiers() {
  for (const code of held) if (!MODIFIER.test(code)) key(code, false);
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

/** Ctrl may have gone down while the focus was elsewhere, or been released when a paste failed. */
const restoreControl = () => inOrder(() => held.has("ControlLeft") || held.has("ControlRight") || send("ControlLeft", true));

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
    if (isPaste(event)) notePaste();
  } else if (isComposing || (!event.code && !MODIFIER.test(code))) {
    // Its release may never come.
    chord(code);
  } else {
    matchLocks(event);
    // Windows sends AltGr as left Control and right Alt.
    if (event.key === "AltGraph") key("ControlLeft", false);
    else if (event.ctrlKey && !MODIFIER.test(code) && !event.getModifierState("AltGraph")) restoreControl();
    key(code, true);
    if (isPaste(event)) {
      key(code, false);
      notePaste();
    }
  }
}

/** @param {KeyboardEvent} event */
function onKeyUp(event) {
  event.preventDefault();
  const code = SCANCODES.has(event.code) ? event.code : placeOf(event);
  if (IS_MAC && code === "CapsLock") chord(code);
  else if (code) key(code, false);
  if (event.key === "Control" && !event.ctrlKey) key("ControlLeft", false);
  // macOS sends no release for keys that were pressed with Command.
  if (IS_MAC && event.key === "Meta") releaseAll();
}

keyField.addEventListener("keydown", onKeyDown);
keyField.addEventListener("keyup", onKeyUp);
// The releases would go elsewhere.
keyField.addEventListener("blur", releaseAll);
turns.addEventListener("drop", releaseAll);
session.on("close", () => {
  held.clear();
  lastClose = Math.min(lastClose, performance.now());
});
session.on("open", () => {
  const mayHaveLost = lastStroke > lastClose - DEAD_AFTER && !session.about?.viewOnly;
  if (mayHaveLost) notify("keys", "The link was down, so the last keys that you typed may not have arrived.", { seconds: 8 });
  lastClose = Infinity;
});
