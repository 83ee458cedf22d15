// Copying and pasting with the usual keys.

import {
  CLOSED,
  fetchFromGuest,
  giveToGuest,
  isNewsToGuest,
  noteGuestIsCurrent,
  noteOursIsNewer,
} from "./clipboard.js";
import { sentence } from "./dom.js";
import { sendFiles } from "./files.js";
import { chord, releaseAllButModifiers } from "./keyboard.js";
import { isPaste } from "./keyevents.js";
import { dismiss, notify } from "./notices.js";
import { isPanelOpen, offerPanel, openPanel, showCopy } from "./panel.js";
import { session } from "./session.js";
import { keyField } from "./stage.js";
import { inTurn, notePaste, waitForPaste } from "./turns.js";

/** @typedef {{text: string, files: File[]}} Pasted */

/** A browser that has something to paste says so right after the key. */
const PASTE_DEADLINE = 150;

/** @type {((pasted: Pasted | null) => void) | null} */
let onPaste = null;
let copies = 0;

/** For characters that the guest has no keys for. @param {string} text */
export function pasteText(text) {
  waitForPaste();
  inTurn(() => giveToGuest(new Blob([text])));
  chord("ControlLeft", "KeyV");
  notePaste();
  noteOursIsNewer();
}

/** Returns whether the guest should get the keys of the paste. @param {Pasted | null} pasted */
function share(pasted) {
  const { about } = session;
  if (!about || !pasted || (!pasted.text && pasted.files.length === 0)) return true;
  const { text, files } = pasted;
  // Otherwise the guest has the same, in more forms, or something newer.
  const isNews = isNewsToGuest(text);
  noteGuestIsCurrent(text);
  if (!isNews) return true;
  if (!about.toGuest) {
    notify("clipboard", CLOSED, { seconds: 6 });
  } else if (!about.hasAgent) {
    const offer = () => openPanel(text);
    notify("clipboard", "The guest cannot see your clipboard, since its agent is not running.", {
      seconds: 10,
      action: text ? ["Type it…", offer] : undefined,
    });
    noteOursIsNewer();
  } else if (files.length === 1 && files[0].type === "image/png" && !text) {
    return giveToGuest(files[0]);
  } else if (files.length > 0 && (!text || files.every(({ name }) => text.includes(name)))) {
    sendFiles(files);
    return false;
  } else {
    return giveToGuest(new Blob([text]));
  }
  return true;
}

/** @param {{types: string[]}} copied */
async function takeFromGuest({ types }) {
  const number = ++copies;
  noteGuestIsCurrent();
  // What the guest copies while the user is elsewhere, must not replace the user's clipboard.
  if (types.length === 0 || !document.hasFocus()) return;
  const copy = await fetchFromGuest().catch((error) => {
    if (number === copies && session.isOpen)
      notify("clipboard", `Nothing was copied. ${sentence(error)}`, { isProblem: true, seconds: 10 });
  });
  if (!copy || number !== copies) return;
  if (isPanelOpen()) return showCopy(copy);
  try {
    const text = copy.type === "image/png" ? "" : await copy.text();
    await (text
      ? navigator.clipboard.writeText(text)
      : navigator.clipboard.write([new ClipboardItem({ [copy.type]: copy })]));
    noteGuestIsCurrent(text);
    dismiss("clipboard");
  } catch {
    notify("clipboard", "The guest has copied something, but the browser keeps it from your clipboard.", {
      seconds: 10,
      action: ["Show it", () => openPanel()],
    });
  }
}

// This comes before the keyboard's own listener, so that the keys wait for the clipboard.
addEventListener(
  "keydown",
  (event) => {
    if (event.target !== keyField || !isPaste(event) || event.repeat || !session.isOpen || session.about?.viewOnly)
      return;
    /** @type {Promise<Pasted | null>} */
    const pasted = new Promise((resolve) => setTimeout((onPaste = resolve), PASTE_DEADLINE, null));
    pasted.then(() => (onPaste = null));
    releaseAllButModifiers();
    waitForPaste();
    inTurn(async () => share(await pasted));
  },
  { capture: true },
);
keyField.onpaste = (event) => {
  event.preventDefault();
  const text = event.clipboardData?.getData("text/plain").replaceAll("\r\n", "\n") ?? "";
  if (onPaste) onPaste({ text, files: [...(event.clipboardData?.files ?? [])] });
  else if (text) offerPanel(text);
};
session.on("copied", takeFromGuest);
