// Turning the browser's key events into the guest's keys, with the quirks of each operating system.
// `text.js` deals with characters that come without a key.

import { desk } from "./desk.js";
import { MODIFIER, chord, key, releaseAll, repeat, restoreControl } from "./keyboard.js";
import { SCANCODES } from "./scancodes.js";
import { session } from "./session.js";
import { keyField } from "./stage.js";
import { notePaste } from "./inputqueue.js";

const IS_MAC = navigator.userAgent.includes("Mac OS");
/** What a key event has as its `keyCode` if an input method has taken the key. */
const IME_KEY_CODE = 229;

/** The milliseconds that the guest's LEDs get to follow a lock key. */
const LED_DELAY = 2000;
/** What a browser shows of a dead key while it waits for the letter. */
const SPACING_ACCENT = /^[´`^~¨¸ˇ˘˙˚˝˛¯°ˆ˜]$/;

/** When a lock key was last pressed. */
let locksChangedAt = -Infinity;
let isDeadKeyPending = false;
/** The code of the last key that an input method has taken. */
let imeCode = "";

/**
 * A dead key goes to the guest like any other, since the guest's own layout may be the only right one. The browser
 * also composes an accented letter from the dead key.
 */
export const deadKey = {
  /** Whether a dead key awaits its letter. Until then, what the browser composes is not for the guest. */
  get isPending() {
    return isDeadKeyPending;
  },
  /**
   * Presses the dead key that `draft` reveals. Chromium shows that a key was a dead one only by what it starts to
   * compose.
   * @param {string} draft
   */
  recognise(draft) {
    if (isDeadKeyPending || !imeCode || !SPACING_ACCENT.test(draft)) return;
    isDeadKeyPending = true;
    chord(imeCode);
  },
  finish: () => (isDeadKeyPending = false),
};

/**
 * `keyCode` names the Latin letter of a shortcut on any layout, as the browser's own shortcuts do.
 * @param {KeyboardEvent} event
 */
const letterOf = (event) => String.fromCharCode(event.keyCode);

/** @param {KeyboardEvent} event */
export function isPaste(event) {
  if (event.key === "Insert") return event.shiftKey && !event.ctrlKey;
  return letterOf(event) === "V" && (IS_MAC ? event.metaKey : event.ctrlKey) && !event.altKey;
}

/** @param {KeyboardEvent} event */
export function isCopy(event) {
  if (event.key === "Insert") return event.ctrlKey;
  return "CX".includes(letterOf(event)) && (IS_MAC ? event.metaKey : event.ctrlKey);
}

/**
 * Whether this key is left to the browser. While the guest gets no keys, the browser's shortcuts work, such as F5.
 * @param {KeyboardEvent} event
 */
function isForBrowser(event) {
  const isShortcut = event.ctrlKey || event.altKey || event.metaKey || /^F\d+$/.test(event.key);
  return isShortcut && (!session.isOpen || Boolean(session.about?.viewOnly));
}

/** What the browser's layout makes of a key, if that is one character. @param {KeyboardEvent} event */
const characterOf = ({ key }) => ([...key].length === 1 ? key.toWellFormed() : undefined);

/**
 * The code of the key's physical position, or else the code of the usual key with the same name.
 * @param {KeyboardEvent} event
 */
function codeOf({ code, key }) {
  // An on-screen keyboard may report a code, but presses no Shift.
  const isOnScreen = keyField.inputMode === "text" && [...key].length === 1;
  return isOnScreen ? undefined : [code, key, `${key}Left`].find((name) => SCANCODES.has(name));
}

/** @param {string} code */
function toggleLock(code) {
  locksChangedAt = performance.now();
  chord(code);
}

/** Makes the guest's Caps Lock and Num Lock match the user's keyboard. @param {KeyboardEvent} event */
function syncLocks(event) {
  const leds = desk.heads[0]?.connection?.leds;
  if (event.code.endsWith("Lock")) locksChangedAt = performance.now();
  if (!leds || !event.code || performance.now() - locksChangedAt < LED_DELAY) return;
  const isNumLockOn = IS_MAC || event.getModifierState("NumLock");
  if (event.getModifierState("CapsLock") !== leds.capsLock) toggleLock("CapsLock");
  if (event.code.startsWith("Numpad") && isNumLockOn !== leds.numLock) toggleLock("NumLock");
}

/**
 * On a Mac, Command with C, X or V is the guest's Ctrl. Ctrl goes down first, or the guest would see a tap of Super.
 * @param {string} code
 */
function pressWithControl(code) {
  key("ControlLeft", true);
  for (const command of ["MetaLeft", "MetaRight"]) key(command, false);
  chord(code);
  key("ControlLeft", false);
}

/**
 * Handles a key for a machine that takes characters. The browser's layout then decides, with its dead keys, its AltGr
 * and its repeats.
 * @param {KeyboardEvent} event
 */
function onKeyDownAsCharacter(event) {
  if (event.isComposing || event.keyCode === IME_KEY_CODE || event.key === "Dead") return;
  const code = codeOf(event);
  const character = characterOf(event);
  event.preventDefault();
  // Windows sends AltGr as left Control and right Alt.
  if (event.key === "AltGraph") key("ControlLeft", false);
  else if (code && event.code) key(code, true, character);
  else if (character) keyField.dispatchEvent(new CustomEvent("character", { detail: character }));
  else if (code) chord(code);
}

/** @param {KeyboardEvent} event */
function onKeyDown(event) {
  if (isForBrowser(event)) return;
  if (session.about?.takesCharacters) return onKeyDownAsCharacter(event);
  const code = codeOf(event);
  const isComposing = event.isComposing || event.keyCode === IME_KEY_CODE;
  const isStillPending = isDeadKeyPending && (isComposing || MODIFIER.test(event.code));
  isDeadKeyPending = Boolean(code) && (event.key === "Dead" || isStillPending);
  imeCode = isComposing && code ? code : "";
  if (isComposing && !isDeadKeyPending) return;
  // Only the browser's own paste gives a page the clipboard without asking.
  if (!isPaste(event) || event.repeat) event.preventDefault();
  if (!code) {
    if ([...event.key].length === 1) keyField.dispatchEvent(new CustomEvent("character", { detail: event.key }));
  } else if (IS_MAC && code === "CapsLock") {
    // macOS reports the lock's state, not the key's.
    toggleLock(code);
  } else if (event.repeat) {
    if (session.about?.takesRepeats) repeat(code, characterOf(event));
  } else if (IS_MAC && event.metaKey && "CXV".includes(letterOf(event))) {
    pressWithControl(code);
    if (isPaste(event)) notePaste();
  } else if (isComposing || (!event.code && !MODIFIER.test(code))) {
    // This key's release may never come.
    chord(code);
  } else {
    syncLocks(event);
    // Windows sends AltGr as left Control and right Alt.
    if (event.key === "AltGraph") key("ControlLeft", false);
    else if (event.ctrlKey && !MODIFIER.test(code) && !event.getModifierState("AltGraph")) restoreControl();
    key(code, true, characterOf(event));
    if (isPaste(event)) {
      key(code, false);
      notePaste();
    }
  }
}

/** @param {KeyboardEvent} event */
function onKeyUp(event) {
  event.preventDefault();
  const code = SCANCODES.has(event.code) ? event.code : codeOf(event);
  if (IS_MAC && code === "CapsLock") toggleLock(code);
  else if (code) key(code, false);
  if (event.key === "Control" && !event.ctrlKey) key("ControlLeft", false);
  // macOS sends no release for keys that were pressed with Command.
  if (IS_MAC && event.key === "Meta") releaseAll();
}

keyField.addEventListener("keydown", onKeyDown);
keyField.addEventListener("keyup", onKeyUp);
// Without the focus, the page would not hear of the releases.
keyField.addEventListener("blur", releaseAll);
