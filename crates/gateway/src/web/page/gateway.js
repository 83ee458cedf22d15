// The gateway's page: a login, and then the list of machines, kept up to date.

import { HttpError, callApi, consoleUrl } from "./api.js";
import { showMachines } from "./cards.js";
import { element, sentence } from "./dom.js";
import { logIn } from "./login.js";
import { resetSearchAndScroll, restoreScroll } from "./place.js";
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
const UNAUTHORIZED = 401;
/** The machine whose console has sent its user here to log in. */
const next = new URLSearchParams(location.search).get("next");

/** @param {unknown} problem */
const showProblem = (problem) => (element("problem").textContent = problem ? sentence(problem) : "");

/** Fetches the list and shows it. */
async function refresh() {
  /** @type {List} */
  const list = await callApi("GET", "machines");
  if (next && !next.startsWith(".")) return location.replace(consoleUrl(next));
  element("who").textContent = list.user.replace(/^(openid|proxy):/, "");
  element("log-out").hidden = !list.can_log_out;
  showProblem(list.problem);
  const isFirst = element("home").hidden;
  element("home").hidden = false;
  document.body.classList.remove("lost");
  showMachines(list.machines);
  configureSharing(list.site, list.link_seconds);
  if (isFirst) restoreScroll();
  // On a phone, focusing the search field would bring up the keyboard.
  if (isFirst && matchMedia("(pointer: fine)").matches) element("search").focus({ preventScroll: true });
}

/** Has the user log in if that is what `error` asks for, and otherwise rethrows `error`. @param {unknown} error */
async function logInAfter(error) {
  if (!(error instanceof HttpError && error.status === UNAUTHORIZED)) throw error;
  element("sharing", HTMLDialogElement).close();
  element("home").hidden = true;
  showMachines([]);
  await logIn();
  await refresh();
}

element("log-out").onclick = () => {
  resetSearchAndScroll();
  callApi("DELETE", "login").then(() => location.reload(), showProblem);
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
