// Keeping input in order around a paste, which takes time to reach the guest.

import { session } from "./session.js";
import { sleep } from "./time.js";

/**
 * How many milliseconds the guest gets to fetch a paste: at least `new` for a new clipboard, at least `old` for an old
 * one, and never more than `max`.
 *
 * A program fetches the clipboard only after the keys of the paste, and what is typed meanwhile would come first. So
 * later keys wait for the fetch. The fetch may never come, since Ctrl-V is no paste in some programs, and others
 * remember the clipboard.
 */
const FETCH_TIMEOUT = { new: 3000, old: 300, max: 10_000 };
/** The fetched clipboard is given as long to reach its program as the fetch took, within these limits. */
const DELIVERY_TIME = { min: 50, max: 500 };

/** Settles when the last queued step has ended, with whether the steps after it may run. */
let queueTail = Promise.resolve(true);
/** How many steps are queued or running. */
let queueLength = 0;
/** Settles once the last paste should have reached its program. @type {Promise<boolean> | null} */
let pendingPaste = null;
let isClipboardNew = false;
/** How long the guest took to fetch the last paste, which tells how busy the guest is. */
let lastFetchTime = 0;

/** Fires `drop` after input has been dropped, which may have included key releases. */
export const inputQueue = new EventTarget();

/**
 * Runs `step` after the input so far, and holds later input back until the step has ended. If the step gives false, the
 * later input is dropped: an Enter that was meant to follow a paste must not follow half of the paste. A step is also
 * dropped if its connection has ended.
 * @param {() => boolean | Promise<boolean>} step
 */
export async function enqueue(step) {
  const { signal, isOpen } = session;
  queueLength++;
  queueTail = queueTail
    .then((mayRun) => mayRun && isOpen && !signal.aborted && step())
    .catch((error) => {
      reportError(error);
      return false;
    });
  const hasWorked = await queueTail;
  queueLength--;
  if (queueLength > 0) return hasWorked;
  queueTail = Promise.resolve(true);
  if (!hasWorked) inputQueue.dispatchEvent(new Event("drop"));
  return hasWorked;
}

/** Runs `action`, which takes no time, after the input so far. @param {() => void} action */
export function runInOrder(action) {
  if (queueLength === 0) action();
  else enqueue(asStep(action));
}

/** A step that runs `action` and always succeeds. @param {() => void} action */
const asStep = (action) => () => {
  action();
  return true;
};

/** Holds later input back until the last paste has arrived. Call this before input that must not overtake the paste. */
export function waitForPaste() {
  const last = pendingPaste;
  if (last) enqueue(() => last);
}

/** Records that the guest has been given something that no program there has seen. */
export function noteNewClipboard() {
  isClipboardNew = true;
}

/** Starts waiting for the guest to fetch its clipboard. Call this right after the keys of a paste. */
export function notePaste() {
  /** @type {Promise<boolean>} */
  const arrived = new Promise((resolve) => {
    // If the step is dropped, there is nothing to wait for.
    enqueue(asStep(() => resolve(waitForGuest()))).then(() => resolve(true));
  });
  pendingPaste = arrived;
  arrived.then(() => {
    if (pendingPaste === arrived) pendingPaste = null;
  });
}

/** Ends once a program in the guest should have the paste, or has had enough time to fetch it. */
async function waitForGuest() {
  const began = performance.now();
  const minTimeout = isClipboardNew ? FETCH_TIMEOUT.new : FETCH_TIMEOUT.old;
  const timeout = Math.min(Math.max(minTimeout, 3 * lastFetchTime), FETCH_TIMEOUT.max);
  isClipboardNew = false;
  const isFetched = await Promise.race([session.next("pasted"), sleep(timeout)]);
  lastFetchTime = isFetched ? performance.now() - began : 0;
  if (isFetched) await sleep(Math.min(Math.max(DELIVERY_TIME.min, lastFetchTime), DELIVERY_TIME.max));
  return true;
}
