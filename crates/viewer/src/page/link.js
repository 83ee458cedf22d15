// Connecting to the server, and reconnecting for as long as the token or the login holds.

import { desk } from "./desk.js";
import { element, sentence } from "./dom.js";
import { AccessError, TokenError, gatewayAccess, hasToken, request, setToken } from "./server.js";
import { RefusedError, StoppedError, session } from "./session.js";
import { isLive, showOutage } from "./status.js";

/** A gateway takes up to 10 s to say why it cannot reach a machine, so the first request waits longer there. */
const PROBE_TIMEOUT = gatewayAccess ? 12_000 : 8000;
// The pause before reconnecting doubles with each failure, between these milliseconds.
const MIN_BACKOFF = 250;
const MAX_BACKOFF = 4000;
const tokenForm = element("login", HTMLFormElement);
const tokenField = element("token", HTMLInputElement);
let failures = 0;
let wasLive = false;
/** Whether the backend has exited cleanly, and no other backend has been reached since. */
let isStopped = false;

session.on("tick", () => {
  if (!isLive()) return;
  failures = 0;
  wasLive = true;
  isStopped = false;
});

/** @param {boolean} wasRefused */
async function askForToken(wasRefused) {
  if (!wasRefused) showOutage("This console needs its token", "", "login");
  else if (wasLive) showOutage("virtgpud has a new token", "It makes one at each start.", "login");
  else showOutage("That token does not open this console", "virtgpud makes a new one at each start.", "login");
  tokenField.focus();
  await new Promise((resolve) => (tokenForm.onsubmit = (event) => resolve(event.preventDefault())));
  setToken(tokenField.value);
  tokenField.value = "";
  failures = 0;
  wasLive = false;
  showOutage("Connecting…", "", "waiting");
}

/** @param {RefusedError} refusal */
async function askToRetry(refusal) {
  showOutage("Cannot connect", sentence(refusal), "refused");
  element("retry").focus();
  await new Promise((resolve) => (element("retry").onclick = resolve));
  showOutage("Connecting…", "", "waiting");
}

/** Waits, for longer after each failure. The wait ends early when the network or the user comes back. */
async function backOff() {
  const delay = Math.min(MIN_BACKOFF * 2 ** failures, MAX_BACKOFF);
  failures++;
  const listeners = new AbortController();
  await new Promise((resolve) => {
    setTimeout(resolve, delay);
    for (const name of ["online", "focus"]) addEventListener(name, resolve, { signal: listeners.signal });
  });
  listeners.abort();
}

/** Runs one session after another, and shows why each has ended. Returns only when access has ended. */
export async function stayConnected() {
  for (;;) {
    const hadToken = hasToken();
    try {
      // A plain request comes first, since a WebSocket that fails does not say why.
      await request("POST", "about", { signal: AbortSignal.timeout(PROBE_TIMEOUT) });
      await session.run();
    } catch (error) {
      if (error instanceof TokenError) {
        await askForToken(hadToken);
      } else if (error instanceof AccessError) {
        if (error.needsLogin) return location.reload();
        desk.heads.forEach((head) => head.blank());
        return showOutage(wasLive ? "Your access has ended" : "No access", sentence(error), "ended");
      } else if (error instanceof RefusedError) {
        await askToRetry(error);
      } else if (error instanceof StoppedError || isStopped) {
        isStopped = true;
        showOutage("This VM has stopped", "The page connects by itself if the VM is started again.", "ended");
        await backOff();
      } else {
        const advice =
          wasLive && !session.about?.viewOnly ? "Reconnecting; what you type meanwhile is not sent." : "Reconnecting…";
        showOutage(wasLive ? "Connection lost" : "Cannot connect", `${sentence(error)} ${advice}`, "waiting");
        await backOff();
      }
    }
  }
}
