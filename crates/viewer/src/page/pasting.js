// Pasting into the guest with the usual keys.

import {
  PASTING_FORBIDDEN,
  giveToGuest,
  isNewsToGuest,
  isSameText,
  noteGuestIsCurrent,
  noteUsersIsNewer,
} from "./clipboard.js";
import { sendFiles } from "./files.js";
import { chord, releaseAllButModifiers } from "./keyboard.js";
import { isPaste } from "./keyevents.js";
import { notify } from "./notices.js";
import { offerPanel, openPanel } from "./panel.js";
import { session } from "./session.js";
import { keyField } from "./stage.js";
import { inTurn, noteNewClipboard, notePaste, waitForPaste } from "./turns.js";

/** @typedef {{text: string, files: File[]}} Pasted */

/** A browser that has something to paste says so right after the key. */
const PASTE_DEADLINE = 150;

/** @type {((pasted: Pasted | null) => void) | null} */
let onPaste = null;

/**
 * Enters text through the guest's clipboard. This is for characters that its layout has no keys for.
 * @param {string} text
 */
export function pasteText(text) {
  waitForPaste();
  inTurn(() => {
    noteNewClipboard();
    return giveToGuest(new Blob([text]));
  });
  chord("ControlLeft", "KeyV");
  notePaste();
  noteUsersIsNewer();
}

/**
 * Gives the guest what the user has pasted, where it needs that. Returns whether it should then get the keys of the
 * paste.
 * @param {Pasted | null} pasted
 */
function handOver(pasted) {
  const { about } = session;
  if (!about || !pasted || (!pasted.text && pasted.files.length === 0)) return true;
  const { text, files } = pasted;
  // If this is no news, the guest has the same in more forms, or something newer.
  const isNews = isNewsToGuest(text);
  if (isNews && !isSameText(text) && about.toGuest && about.hasAgent) noteNewClipboard();
  noteGuestIsCurrent(text);
  if (!isNews) return true;
  if (!about.toGuest) {
    notify("clipboard", PASTING_FORBIDDEN, { seconds: 6 });
  } else if (!about.hasAgent) {
    const offer = () => openPanel(text);
    notify("clipboard", "The guest cannot see your clipboard, since its agent is not running.", {
      seconds: 10,
      action: text ? ["Type it…", offer] : undefined,
    });
    noteUsersIsNewer();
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
    inTurn(async () => handOver(await pasted));
  },
  { capture: true },
);
keyField.onpaste = (event) => {
  event.preventDefault();
  const text = event.clipboardData?.getData("text/plain").replaceAll("\r\n", "\n") ?? "";
  if (onPaste) onPaste({ text, files: [...(event.clipboardData?.files ?? [])] });
  else if (text) offerPanel(text);
};
