// Keeping input in order around a paste, which takes time to reach the guest.

import { session } from "./session.js";

/** A program fetches what it pastes only after the keys, and what is typed meanwhile would come first. */
const PASTE_TIME = 300;

let [turn, waiting] = [Promise.resolve(true), 0];
/** Until this has ended, the last paste may not have landed. @type {Promise<boolean> | null} */
let landing = null;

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

/** Call it after the keys of a paste. */
export function notePaste() {
  const own = (landing = inTurn(() => true).then(
    () => new Promise((resolve) => setTimeout(resolve, PASTE_TIME, true)),
  ));
  own.then(() => landing === own && (landing = null));
}
