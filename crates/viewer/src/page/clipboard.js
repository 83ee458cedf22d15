// The guest's clipboard, and whether the guest's or the user's clipboard has the newer content.

import { sentence } from "./dom.js";
import { dismiss, notify } from "./notices.js";
import { request } from "./server.js";
import { session } from "./session.js";

export const PASTING_FORBIDDEN = "This console lets nothing from your clipboard into the guest.";

/** The milliseconds between two updates of the progress notice, and before the first. */
const PROGRESS_INTERVAL = 500;

/** Whether the user may have copied something elsewhere since the guest last copied or was given something. */
let isUserClipboardNewer = true;
/** The text of the user's clipboard when that was last read or written, or "" for a picture. @type {string | null} */
let lastUserText = null;
/**
 * Whether the guest has copied since `lastUserText` was set. The value is "wanted" if the user caused the copy.
 * @type {"no" | "yes" | "wanted"}
 */
let hasGuestCopied = "no";

/** Whether the user's clipboard has not changed, as far as the page can tell. @param {string} text */
export const isSameText = (text) => text !== "" && text === lastUserText;

/**
 * Whether a paste should give the guest `text`, in place of the guest's own clipboard. A browser tells a page nothing
 * of the user's clipboard between two pastes, so the answer is inferred.
 * @param {string} text
 */
export function isNewToGuest(text) {
  if (hasGuestCopied === "wanted" && isSameText(text)) return false;
  return isUserClipboardNewer || (hasGuestCopied === "no" && lastUserText !== null && text !== lastUserText);
}

export function noteUserClipboardIsNewer() {
  isUserClipboardNewer = true;
}

/** Records that the guest has something that the user's clipboard does not. @param {boolean} isWanted */
export function noteGuestHasCopied(isWanted) {
  isUserClipboardNewer = false;
  hasGuestCopied = isWanted ? "wanted" : "yes";
}

/**
 * Records that the guest's clipboard is no older than the user's.
 * @param {string} usersText what the user's clipboard is known to hold
 */
export function noteGuestIsCurrent(usersText) {
  isUserClipboardNewer = false;
  lastUserText = usersText;
  hasGuestCopied = "no";
}

/**
 * Puts `body` on the guest's clipboard, showing progress if that takes long. Returns whether the guest has got it.
 * @param {Blob} body
 */
export async function giveToGuest(body) {
  const cancel = new AbortController();
  let progress = 0;
  const show = () =>
    notify("clipboard", "Giving the guest the clipboard…", { progress, action: ["Cancel", () => cancel.abort()] });
  const timer = setInterval(show, PROGRESS_INTERVAL);
  try {
    const signal = AbortSignal.any([session.signal, cancel.signal]);
    await request("PUT", "clipboard", { body, signal, onProgress: (bytes) => (progress = bytes / body.size) });
    dismiss("clipboard");
    return true;
  } catch (error) {
    isUserClipboardNewer = true;
    if (cancel.signal.aborted) dismiss("clipboard");
    else notify("clipboard", `Nothing was pasted. ${sentence(error)}`, { isProblem: true, seconds: 10 });
    return false;
  } finally {
    clearInterval(timer);
  }
}

export const fetchFromGuest = () => request("GET", "clipboard", { signal: session.signal });

addEventListener("focus", noteUserClipboardIsNewer);
// When a session ends, the server takes back what the page has put on the guest's clipboard.
session.on("close", noteUserClipboardIsNewer);
