// Full screen, in which the guest also gets the keys that the browser and the user's desktop would keep.

import { element } from "./dom.js";
import { dismiss, notify } from "./notices.js";

const button = element("fullscreen", HTMLButtonElement);

/**
 * Goes to full screen and locks the keyboard: Chromium through `navigator.keyboard`, and Firefox and Safari through the
 * option `keyboardLock`.
 */
async function enter() {
  const { keyboard } = /** @type {{keyboard?: {lock: () => Promise<void>}}} */ (navigator);
  await document.documentElement.requestFullscreen(/** @type {FullscreenOptions} */ ({ keyboardLock: "browser" }));
  await keyboard?.lock().catch(() => {});
}

button.onclick = () => (document.fullscreenElement ? document.exitFullscreen() : enter());
button.disabled = !document.fullscreenEnabled;
document.addEventListener("fullscreenchange", () => {
  const isFull = document.fullscreenElement !== null;
  button.ariaPressed = String(isFull);
  const instruction = matchMedia("(pointer: coarse)").matches
    ? "Tap the handle at the top"
    : "Point at the handle at the top, or press Ctrl-Alt-Shift,";
  if (isFull) notify("full screen", `${instruction} for the toolbar.`, { seconds: 5 });
  else dismiss("full screen");
});
