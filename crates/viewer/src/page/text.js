// Text that comes without a key's place: from an input method, or a phone's keyboard.
//
// Those edit the text field, and may take back what they wrote. So the guest gets each difference.

import { pasteText } from "./pasting.js";
import { element } from "./dom.js";
import { characters, chord, holdsShortcutKey } from "./keyboard.js";
import { accent } from "./keyevents.js";
import { notify } from "./notices.js";
import { offerPanel } from "./panel.js";
import { session } from "./session.js";
import { keyField } from "./stage.js";
import { listCharacters, untypable } from "./typing.js";

/** The field always starts with this, since a phone's Backspace does nothing in an empty one. */
const PADDING = " ".repeat(64);
/** More than this at once is a paste. */
const MAX_AT_ONCE = 200;
const preview = element("composition");
/** What the field held when the guest last matched it. */
let known = PADDING;
let isComposing = false;

function reset() {
  if (isComposing) return;
  keyField.value = known = PADDING;
  keyField.setSelectionRange(PADDING.length, PADDING.length);
}

/** Gets text into the guest: by its keys, or else by its clipboard. @param {string} text */
function enter(text) {
  if (text.length > MAX_AT_ONCE) return offerPanel(text);
  const lacking = holdsShortcutKey() ? [] : untypable(text);
  if (lacking.length > 0 && session.about?.hasAgent && session.about.toGuest) return pasteText(text);
  if (lacking.length > 0 && session.isOpen) {
    notify("keys", `The guest's keyboard layout (${session.layout.name}) has no key for ${listCharacters(lacking)}.`, {
      isProblem: true,
      seconds: 6,
    });
  }
  text.split("\n").forEach((line, index) => {
    if (index > 0) chord("Enter");
    if (line) characters(line.toWellFormed());
  });
}

/** Sends the guest the Backspaces and characters that turn `known` into what the field holds. */
function sendChanges() {
  const before = [...known];
  const after = [...keyField.value];
  let same = 0;
  while (same < before.length && before[same] === after[same]) same++;
  known = keyField.value;
  if (accent.isOpen) return;
  before.slice(same).forEach(() => chord("Backspace"));
  if (same < after.length) enter(after.slice(same).join(""));
}

function finish() {
  sendChanges();
  // A phone's keyboard corrects the last word, so that stays for a while.
  if (keyField.inputMode !== "text" || known.length < PADDING.length / 2 || known.length > 1000) reset();
}

keyField.addEventListener("compositionstart", () => (isComposing = true));
keyField.addEventListener("compositionend", () => {
  isComposing = false;
  preview.textContent = "";
  finish();
  accent.close();
});
keyField.addEventListener("input", (event) => {
  if (!isComposing) return finish();
  const draft = /** @type {InputEvent} */ (event).data ?? "";
  accent.recognise(draft);
  // Phones compose even plain words, and a terminal should not wait for the end of one.
  const isLive = keyField.inputMode === "text" && /^[ -~]*$/.test(draft);
  preview.textContent = isLive || accent.isOpen ? "" : draft;
  if (isLive) sendChanges();
});
keyField.addEventListener("character", (event) => enter(/** @type {CustomEvent<string>} */ (event).detail));
// After these, the guest's caret may be elsewhere, and a correction would delete the wrong letters.
keyField.addEventListener("keydown", (event) => event.defaultPrevented && reset());
keyField.addEventListener("focus", reset);
addEventListener(
  "pointerdown",
  () => {
    // The guest has all of a word that shows no preview, and a new value ends its composition.
    isComposing &&= preview.textContent !== "" || accent.isOpen;
    reset();
  },
  { capture: true },
);
reset();
