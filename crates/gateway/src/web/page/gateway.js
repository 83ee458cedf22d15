// The gateway's page: a login, and then the list of machines, kept up to date.

import { Refusal, ask, consoleOf } from "./api.js";
import { showMachines } from "./cards.js";
import { element, sentence } from "./dom.js";
import { logIn } from "./login.js";
import { forgetPlace, scrollBack } from "./place.js";
import { configureSharing } from "./sharing.js";
import { sleep } from "./time.js";

/**
 * @typedef {{
 *   user: string, can_log_out: boolean, site: string | null, link_seconds: number,
 *   machines: import("./cards.js").Machine[], problem: string | null,
 * }} List
 */

/** The pause between two fetches of the list. */
const POLL_INTERVAL = 2000;
/** The machine whose console has sent its user here to log in. */
const next = new URLSearchParams(location.search).get("next");

/** @param {unknown} problem */
const showProblem = (problem) => (element("problem").textContent = problem ? sentence(problem) : "");

/** Fetches the list and shows it. */
async function refresh() {
  /** @type {List} */
  const list = await ask("GET", "machines");
  if (next && !next.startsWith(".")) return location.replace(consoleOf(next));
  element("who").textContent = list.user.replace(/^(openid|proxy):/, "");
  element("log-out").hidden = !list.can_log_out;
  showProblem(list.problem);
  const isFirst = element("home").hidden;
  element("home").hidden = false;
  document.body.classList.remove("lost");
  showMachines(list.machines);
  configureSharing(list.site, list.link_seconds);
  if (isFirst) scrollBack();
  // On a phone, that would bring up the keyboard.
  if (isFirst && matchMedia("(pointer: fine)").matches) element("search").focus({ preventScroll: true });
}

/** Has the user log in if that is what `error` asks for, and otherwise throws it again. @param {unknown} error */
async function logInAfter(error) {
  if (!(error instanceof Refusal && error.status === 401)) throw error;
  element("sharing", HTMLDialogElement).close();
  element("home").hidden = true;
  showMachines([]);
  await logIn();
  await refresh();
}

element("log-out").onclick = () => {
  forgetPlace();
  ask("DELETE", "login").then(() => location.reload(), showProblem);
};

for (;;) {
  try {
    if (!document.hidden || element("home").hidden) await refresh().catch(logInAfter);
  } catch (error) {
    document.body.classList.add("lost");
    element("home").hidden = false;
    showProblem(error);
  }
  await sleep(POLL_INTERVAL);
}
