// Pasting into the guest with the usual keys.

import {
  PASTING_FORBIDDEN,
  giveToGuest,
  isNewToGuest,
  isSameText,
  noteGuestIsCurrent,
  noteUserClipboardIsNewer,
} from "./clipboard.js";
import { sendFiles } from "./files.js";
import { chord, releaseAllButModifiers } from "./keyboard.js";
import { isPaste } from "./keyevents.js";
import { notify } from "./notices.js";
import { offerPanel, openPanel } from "./panel.js";
import { session } from "./session.js";
import { keyField } from "./stage.js";
import { enqueue, noteNewClipboard, notePaste, waitForPaste } from "./inputqueue.js";

/** @typedef {{text: string, files: File[]}} Pasted */

/** The milliseconds to wait for a `paste` event. A browser that has something to paste fires it right after the key. */
const PASTE_EVENT_TIMEOUT = 150;

/**
 * Takes the content of the `paste` event, while the keys of a paste wait for that event.
 * @type {((pasted: Pasted | null) => void) | null}
 */
let onPaste = null;

/**
 * Enters text through the guest's clipboard. This is for characters that the guest's layout has no keys for.
 * @param {string} text
 */
export function pasteText(text) {
  waitForPaste();
  enqueue(() => {
    noteNewClipboard();
    return giveToGuest(new Blob([text]));
  });
  chord("ControlLeft", "KeyV");
  notePaste();
  noteUserClipboardIsNewer();
}

/**
 * Gives the guest what the user has pasted, unless the guest's clipboard is up to date. Returns whether the guest
 * should then get the keys of the paste.
 * @param {Pasted | null} pasted
 */
function deliverPaste(pasted) {
  const { about } = session;
  if (!about || !pasted || (!pasted.text && pasted.files.length === 0)) return true;
  const { text, files } = pasted;
  // If the text is not new, the guest has the same content in more formats, or something newer.
  const isNew = isNewToGuest(text);
  if (isNew && !isSameText(text) && about.toGuest && about.hasAgent) noteNewClipboard();
  noteGuestIsCurrent(text);
  if (!isNew) return true;
  if (!about.toGuest) {
    notify("clipboard", PASTING_FORBIDDEN, { seconds: 6 });
  } else if (!about.hasAgent) {
    const offer = () => openPanel(text);
    notify("clipboard", "The guest cannot see your clipboard, since its agent is not running.", {
      seconds: 10,
      action: text ? ["Type it…", offer] : undefined,
    });
    noteUserClipboardIsNewer();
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

// This listener runs before the one in `keyevents.js`, so that the keys wait for the clipboard.
addEventListener(
  "keydown",
  (event) => {
    if (event.target !== keyField || !isPaste(event) || event.repeat || !session.isOpen || session.about?.viewOnly)
      return;
    /** @type {Promise<Pasted | null>} */
    const pasted = new Promise((resolve) => {
      onPaste = resolve;
      setTimeout(resolve, PASTE_EVENT_TIMEOUT, null);
    });
    pasted.then(() => (onPaste = null));
    releaseAllButModifiers();
    waitForPaste();
    enqueue(async () => deliverPaste(await pasted));
  },
  { capture: true },
);
keyField.onpaste = (event) => {
  event.preventDefault();
  const text = event.clipboardData?.getData("text/plain").replaceAll("\r\n", "\n") ?? "";
  if (onPaste) onPaste({ text, files: [...(event.clipboardData?.files ?? [])] });
  else if (text) offerPanel(text);
};
