// Text that comes without a key's code: from an input method, or a phone's keyboard.
//
// Both edit the hidden text field, and may take back what they wrote. So the guest gets each change of the field.

import { pasteText } from "./pasting.js";
import { element } from "./dom.js";
import { typeCharacters, chord, holdsShortcutKey } from "./keyboard.js";
import { deadKey } from "./keyevents.js";
import { notify } from "./notices.js";
import { offerPanel } from "./panel.js";
import { session } from "./session.js";
import { keyField } from "./stage.js";
import { listCharacters, untypable } from "./typing.js";

/** The field always starts with these spaces, since a phone's Backspace does nothing in an empty field. */
const PADDING = " ".repeat(64);
/** More characters than this at once count as a paste. */
const MAX_AT_ONCE = 200;
/** The field is emptied once it is longer than this. */
const MAX_FIELD_LENGTH = 1000;
const PRINTABLE_ASCII = /^[ -~]*$/;
const preview = element("composition");
/** The field's value when its changes were last sent to the guest. */
let sentValue = PADDING;
let isComposing = false;

function reset() {
  if (isComposing) return;
  keyField.value = sentValue = PADDING;
  keyField.setSelectionRange(PADDING.length, PADDING.length);
}

/** Gets text into the guest: as keystrokes, or else through the guest's clipboard. @param {string} text */
function enterText(text) {
  if (text.length > MAX_AT_ONCE) return offerPanel(text);
  const missing = holdsShortcutKey() ? [] : untypable(text);
  if (missing.length > 0 && session.about?.hasAgent && session.about.toGuest) return pasteText(text);
  if (missing.length > 0 && session.isOpen) {
    notify("keys", `The guest's keyboard layout (${session.layout.name}) has no key for ${listCharacters(missing)}.`, {
      isProblem: true,
      seconds: 6,
    });
  }
  text.split("\n").forEach((line, index) => {
    if (index > 0) chord("Enter");
    if (line) typeCharacters(line.toWellFormed());
  });
}

/** Sends the guest the Backspaces and characters that turn `sentValue` into what the field holds. */
function sendChanges() {
  const before = [...sentValue];
  const after = [...keyField.value];
  let commonLength = 0;
  while (commonLength < before.length && before[commonLength] === after[commonLength]) commonLength++;
  sentValue = keyField.value;
  if (deadKey.isPending) return;
  before.slice(commonLength).forEach(() => chord("Backspace"));
  if (commonLength < after.length) enterText(after.slice(commonLength).join(""));
}

function finish() {
  sendChanges();
  // A phone's keyboard corrects the last word, so its text stays in the field for a while.
  const isOnScreen = keyField.inputMode === "text";
  if (!isOnScreen || sentValue.length < PADDING.length / 2 || sentValue.length > MAX_FIELD_LENGTH) reset();
}

keyField.addEventListener("compositionstart", () => (isComposing = true));
keyField.addEventListener("compositionend", () => {
  isComposing = false;
  preview.textContent = "";
  finish();
  deadKey.finish();
});
keyField.addEventListener("input", (event) => {
  if (!isComposing) return finish();
  const draft = /** @type {InputEvent} */ (event).data ?? "";
  deadKey.recognise(draft);
  // Phones compose even plain words, and a terminal should not wait for the end of one.
  const sendsAtOnce = keyField.inputMode === "text" && PRINTABLE_ASCII.test(draft);
  preview.textContent = sendsAtOnce || deadKey.isPending ? "" : draft;
  if (sendsAtOnce) sendChanges();
});
keyField.addEventListener("character", (event) => enterText(/** @type {CustomEvent<string>} */ (event).detail));
// After a key, a new focus or a click, the guest's caret may be elsewhere, and a correction would delete the wrong
// letters.
keyField.addEventListener("keydown", (event) => {
  if (event.defaultPrevented) reset();
});
keyField.addEventListener("focus", reset);
addEventListener(
  "pointerdown",
  () => {
    // A word without a preview has been sent in full, and giving the field a new value ends that word's composition.
    isComposing &&= preview.textContent !== "" || deadKey.isPending;
    reset();
  },
  { capture: true },
);
reset();
