// The guest's clipboard, and whether it or the user's has the newer content.

import { sentence } from "./dom.js";
import { dismiss, notify } from "./notices.js";
import { request } from "./server.js";
import { session } from "./session.js";

export const CLOSED = "This console lets nothing from your clipboard into the guest.";

/** The user may have copied something elsewhere since the guest last copied or was given something. */
let isOursNewer = true;
/** The text of the user's clipboard when that was last read or written, or "" for a picture. @type {string | null} */
let lastSeen = null;
/** The guest has copied since then. It is "wanted" if the user has had it do so. @type {"no" | "yes" | "wanted"} */
let hasGuestCopied = "no";

/** Whether the user's clipboard has not changed, as far as the page can tell. @param {string} text */
export const isSameText = (text) => text !== "" && text === lastSeen;

/** A browser tells a page nothing of its clipboard between two pastes, so this is inferred. @param {string} text */
export function isNewsToGuest(text) {
  if (hasGuestCopied === "wanted" && isSameText(text)) return false;
  return isOursNewer || (hasGuestCopied === "no" && lastSeen !== null && text !== lastSeen);
}

export function noteOursIsNewer() {
  isOursNewer = true;
}

/** The guest has something that the user's clipboard does not. @param {boolean} isWanted */
export function noteGuestHasCopied(isWanted) {
  isOursNewer = false;
  hasGuestCopied = isWanted ? "wanted" : "yes";
}

/** @param {string} ours what the user's clipboard is known to hold */
export function noteGuestIsCurrent(ours) {
  isOursNewer = false;
  lastSeen = ours;
  hasGuestCopied = "no";
}

/** Returns whether the guest has it. @param {Blob} body */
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
    isOursNewer = true;
    if (cancel.signal.aborted) dismiss("clipboard");
    else notify("clipboard", `Nothing was pasted. ${sentence(error)}`, { isProblem: true, seconds: 10 });
    return false;
  } finally {
    clearInterval(timer);
  }
}

export const fetchFromGuest = () => request("GET", "clipboard", { signal: session.signal });

addEventListener("focus", noteOursIsNewer);
// The server takes back what a page has given when its session ends.
session.on("close", noteOursIsNewer);
