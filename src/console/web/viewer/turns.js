// Keeping input in order around a paste, which takes time to reach the guest.

import { session } from "./session.js";

let [turn, waiting] = [Promise.resolve(true), 0];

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
  turn = turn.then((isGoing) => isGoing && isOpen && !signal.aborted && step()).catch((error) => (reportError(error), false));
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
