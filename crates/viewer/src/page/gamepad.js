// A gamepad. The guest gets the first whose layout the browser knows, for as long as the page has the focus.

import { notify } from "./notices.js";
import { session } from "./session.js";

/** The milliseconds between two looks at the gamepad, since browsers give no event for its buttons. */
const POLL_INTERVAL = 8;
const AT_REST = JSON.stringify({ buttons: [], axes: [] });

let timer = 0;
/** The state that the guest has, as JSON. */
let lastSent = AT_REST;

/** Some browsers have no such function over plain HTTP. */
const connectedGamepads = () => (navigator.getGamepads?.() ?? []).filter((gamepad) => gamepad !== null);
const isWanted = () => session.isOpen && Boolean(session.about?.hasGamepad) && !session.about?.viewOnly;

function poll() {
  const gamepads = connectedGamepads();
  const gamepad = isWanted() && document.hasFocus() ? gamepads.find(({ mapping }) => mapping === "standard") : null;
  const state = { buttons: gamepad?.buttons.map(({ value }) => value) ?? [], axes: [...(gamepad?.axes ?? [])] };
  if (JSON.stringify(state) !== lastSent) session.send({ kind: "gamepad", ...state });
  lastSent = JSON.stringify(state);
  clearTimeout(timer);
  if (gamepads.length > 0) timer = setTimeout(poll, POLL_INTERVAL);
}

addEventListener("gamepadconnected", ({ gamepad }) => {
  poll();
  if (!isWanted()) return;
  const isProblem = gamepad.mapping !== "standard";
  const text = isProblem
    ? "The guest does not get this gamepad, since the browser does not know its layout."
    : "The guest gets your gamepad.";
  notify("gamepad", text, { isProblem, seconds: 6 });
});
// A page that is hidden gets a timer only once a second.
addEventListener("blur", poll);
session.on("close", () => (lastSent = AT_REST));
