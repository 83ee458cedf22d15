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

/** A browser tells a page nothing of its clipboard between two pastes, so this is inferred. @param {string} text */
export const isNewsToGuest = (text) => isOursNewer || (lastSeen !== null && text !== lastSeen);

export function noteOursIsNewer() {
  isOursNewer = true;
}

/** @param {string | null} [ours] what the user's clipboard is known to hold */
export function noteGuestIsCurrent(ours = null) {
  [isOursNewer, lastSeen] = [false, ours];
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
