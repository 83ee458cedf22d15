// The guest's clipboard, and whether it or the user's has the newer content.

import { sentence } from "./dom.js";
import { dismiss, notify } from "./notices.js";
import { request } from "./server.js";
import { session } from "./session.js";

export const PASTING_FORBIDDEN = "This console lets nothing from your clipboard into the guest.";

/** The user may have copied something elsewhere since the guest last copied or was given something. */
let isUsersNewer = true;
/** The text of the user's clipboard when that was last read or written, or "" for a picture. @type {string | null} */
let lastSeen = null;
/**
 * Whether the guest has copied since `lastSeen` was set. It is "wanted" if the user has had it do so.
 * @type {"no" | "yes" | "wanted"}
 */
let hasGuestCopied = "no";

/** Whether the user's clipboard has not changed, as far as the page can tell. @param {string} text */
export const isSameText = (text) => text !== "" && text === lastSeen;

/**
 * Whether a paste should give the guest `text`, in place of what it has. A browser tells a page nothing of its
 * clipboard between two pastes, so this is inferred.
 * @param {string} text
 */
export function isNewsToGuest(text) {
  if (hasGuestCopied === "wanted" && isSameText(text)) return false;
  return isUsersNewer || (hasGuestCopied === "no" && lastSeen !== null && text !== lastSeen);
}

export function noteUsersIsNewer() {
  isUsersNewer = true;
}

/** Records that the guest has something that the user's clipboard does not. @param {boolean} isWanted */
export function noteGuestHasCopied(isWanted) {
  isUsersNewer = false;
  hasGuestCopied = isWanted ? "wanted" : "yes";
}

/**
 * Records that the guest's clipboard is no older than the user's.
 * @param {string} usersText what the user's clipboard is known to hold
 */
export function noteGuestIsCurrent(usersText) {
  isUsersNewer = false;
  lastSeen = usersText;
  hasGuestCopied = "no";
}

/**
 * Puts `body` on the guest's clipboard, showing progress if that takes long. Returns whether it got there.
 * @param {Blob} body
 */
export async function giveToGuest(body) {
  const cancel = new AbortController();
  let progress = 0;
  const show = () =>
    notify("clipboard", "Giving the guest the clipboard…", { progress, action: ["Cancel", () => cancel.abort()] });
  const timer = setInterval(show, 500);
  try {
    const signal = AbortSignal.any([session.signal, cancel.signal]);
    await request("PUT", "clipboard", { body, signal, onProgress: (bytes) => (progress = bytes / body.size) });
    dismiss("clipboard");
    return true;
  } catch (error) {
    isUsersNewer = true;
    if (cancel.signal.aborted) dismiss("clipboard");
    else notify("clipboard", `Nothing was pasted. ${sentence(error)}`, { isProblem: true, seconds: 10 });
    return false;
  } finally {
    clearInterval(timer);
  }
}

export const fetchFromGuest = () => request("GET", "clipboard", { signal: session.signal });

addEventListener("focus", noteUsersIsNewer);
// The server takes back what a page has given when its session ends.
session.on("close", noteUsersIsNewer);
