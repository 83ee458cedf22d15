// Keeping input in order around a paste, which takes time to reach the guest.

import { session } from "./session.js";
import { sleep } from "./time.js";

/**
 * A program fetches what it pastes only after the keys, and what is typed meanwhile would come first. So later keys
 * wait until the guest has fetched it. It may never do so, since Ctrl-V is no paste in some programs, and others
 * remember the clipboard. These are the milliseconds that it gets: for a new clipboard, for an old one, and at the most.
 */
const FETCH_TIMEOUT = { new: 3000, old: 300, max: 10_000 };
/** The fetched clipboard is given as long to reach its program as the fetch took, within these limits. */
const DELIVERY_TIME = { min: 50, max: 500 };

/** Settles when the last queued step has ended, with whether the steps after it may run. */
let turn = Promise.resolve(true);
/** How many steps are queued or running. */
let waiting = 0;
/** Until this has ended, the last paste may not have landed. @type {Promise<boolean> | null} */
let landing = null;
let isClipboardNew = false;
/** How long the guest took to fetch the last paste, which tells how busy it is. */
let lastDelay = 0;

/** Fires `drop` after input has been dropped, among which there may have been releases. */
export const turns = new EventTarget();

/**
 * Runs `step` after the input so far, and holds later input back until it has ended. If it gives false, that is
 * dropped: an Enter that was meant to follow a paste must not follow half of it. Nothing outlives its connection.
 * @param {() => boolean | Promise<boolean>} step
 */
export async function inTurn(step) {
  const { signal, isOpen } = session;
  waiting++;
  turn = turn
    .then((isGoing) => isGoing && isOpen && !signal.aborted && step())
    .catch((error) => {
      reportError(error);
      return false;
    });
  const hasWorked = await turn;
  if (--waiting > 0) return hasWorked;
  turn = Promise.resolve(true);
  if (!hasWorked) turns.dispatchEvent(new Event("drop"));
  return hasWorked;
}

/** Runs `action`, which takes no time, after the input so far. @param {() => void} action */
export function inOrder(action) {
  if (waiting === 0) action();
  else inTurn(asStep(action));
}

/** A step that runs `action` and always succeeds. @param {() => void} action */
const asStep = (action) => () => {
  action();
  return true;
};

/** Holds later input back until the last paste has landed. Call it before anything that must not overtake that. */
export function waitForPaste() {
  const last = landing;
  if (last) inTurn(() => last);
}

/** Records that the guest has been given something that no program there has seen. */
export function noteNewClipboard() {
  isClipboardNew = true;
}

/** Starts waiting for the guest to fetch its clipboard. Call it right after the keys of a paste. */
export function notePaste() {
  /** @type {Promise<boolean>} */
  const landed = new Promise((resolve) => {
    // If the step is dropped, there is nothing to wait for.
    inTurn(asStep(() => resolve(waitForGuest()))).then(() => resolve(true));
  });
  landing = landed;
  landed.then(() => {
    if (landing === landed) landing = null;
  });
}

/** Ends once a program in the guest should have the paste, or has had enough time to fetch it. */
async function waitForGuest() {
  const began = performance.now();
  const least = isClipboardNew ? FETCH_TIMEOUT.new : FETCH_TIMEOUT.old;
  const timeout = Math.min(Math.max(least, 3 * lastDelay), FETCH_TIMEOUT.max);
  isClipboardNew = false;
  const isFetched = await Promise.race([session.next("pasted"), sleep(timeout)]);
  lastDelay = isFetched ? performance.now() - began : 0;
  if (isFetched) await sleep(Math.min(Math.max(DELIVERY_TIME.min, lastDelay), DELIVERY_TIME.max));
  return true;
}
