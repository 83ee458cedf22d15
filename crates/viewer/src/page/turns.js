// Keeping input in order around a paste, which takes time to reach the guest.

import { session } from "./session.js";

/**
 * A program fetches what it pastes only after the keys, and what is typed meanwhile would come first. So later keys
 * wait until the guest has fetched it. It may never do so, since Ctrl-V is no paste in some programs, and others
 * remember the clipboard. These are the milliseconds that it gets: for a new clipboard, for an old one, and at the most.
 */
const PATIENCE = { new: 3000, old: 300, most: 10_000 };
/** The way back to the program is given as long as the way there has taken, within these limits. */
const WAY_BACK = { least: 50, most: 500 };

let [turn, waiting] = [Promise.resolve(true), 0];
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
    .catch((error) => (reportError(error), false));
  const hasWorked = await turn;
  if (--waiting > 0) return hasWorked;
  turn = Promise.resolve(true);
  if (!hasWorked) turns.dispatchEvent(new Event("drop"));
  return hasWorked;
}

/** The same for something that takes no time. @param {() => void} action */
export function inOrder(action) {
  if (waiting === 0) action();
  else inTurn(() => (action(), true));
}

/** Call it before anything that must not overtake the last paste. */
export function waitForPaste() {
  const last = landing;
  if (last) inTurn(() => last);
}

/** The guest has been given something that no program there has seen. */
export function noteNewClipboard() {
  isClipboardNew = true;
}

/** Call it right after the keys of a paste. */
export function notePaste() {
  /** @type {Promise<boolean>} */
  const own = new Promise((resolve) => inTurn(() => (resolve(waitForGuest()), true)).then(() => resolve(true)));
  landing = own;
  own.then(() => landing === own && (landing = null));
}

/** @param {number} milliseconds */
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

async function waitForGuest() {
  const began = performance.now();
  const least = isClipboardNew ? PATIENCE.new : PATIENCE.old;
  const patience = Math.min(Math.max(least, 3 * lastDelay), PATIENCE.most);
  isClipboardNew = false;
  const isFetched = await Promise.race([session.next("pasted"), sleep(patience)]);
  lastDelay = isFetched ? performance.now() - began : 0;
  if (isFetched) await sleep(Math.min(Math.max(WAY_BACK.least, lastDelay), WAY_BACK.most));
  return true;
}
