// A phone's keyboard, and the row above it with the keys that such a keyboard lacks.

import { element } from "./dom.js";
import { key, keyboardEvents } from "./keyboard.js";
import { session } from "./session.js";
import { focusGuest, keyField } from "./stage.js";

const row = element("extra-keys");
const toggle = element("on-screen");
const buttons = [...row.querySelectorAll("button")];

/** @param {boolean} isShown */
function show(isShown) {
  toggle.ariaPressed = String(isShown);
  document.body.classList.toggle("on-screen", isShown);
  // A browser reads `inputMode` when the field gets the focus.
  keyField.blur();
  keyField.inputMode = isShown ? "text" : "none";
  focusGuest();
}

/**
 * Holds a modifier down until the next keystroke, or lets it go.
 * @param {HTMLButtonElement} button
 * @param {boolean} isDown
 */
function latch(button, isDown) {
  button.ariaPressed = String(isDown);
  key(button.value, isDown);
}

function unlatch() {
  for (const button of buttons.filter(({ ariaPressed }) => ariaPressed === "true")) latch(button, false);
}

for (const button of buttons) {
  const isModifier = button.ariaPressed !== null;
  button.onpointerdown = () => {
    if (isModifier) latch(button, button.ariaPressed !== "true");
    else key(button.value, true);
  };
  button.onpointerup = button.onpointerleave = () => {
    if (isModifier) return;
    key(button.value, false);
  };
}
// The text field keeps the focus, or the keyboard would close.
for (const name of ["mousedown", "contextmenu"]) row.addEventListener(name, (event) => event.preventDefault());
toggle.onclick = () => show(toggle.ariaPressed !== "true");
toggle.hidden = navigator.maxTouchPoints === 0;
keyboardEvents.addEventListener("stroke", unlatch);
keyField.addEventListener("blur", unlatch);
session.on("close", unlatch);

// Safari lays its keyboard over the page, and leaves the page's size alone.
visualViewport?.addEventListener("resize", () => {
  const isCovered = visualViewport?.scale === 1 && visualViewport.height < innerHeight - 1;
  document.body.style.height = isCovered ? `${visualViewport?.height}px` : "";
  if (isCovered) scrollTo(0, 0);
});
