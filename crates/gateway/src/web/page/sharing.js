// The dialog that makes and revokes share links: the links of one machine, or all links of this user.

import { callApi } from "./api.js";
import { copyOf, element, inside, sentence } from "./dom.js";

/**
 * @typedef {{id: string, machine: string, right: string, expires: number, is_stopped: boolean, path: string | null}}
 *   Link
 */

const MINUTE = 60;
const HOUR = 3600;
const DAY = 86400;
/** The lifetimes that a link can be given, in seconds. */
const LIFETIMES = [15 * MINUTE, HOUR, DAY, 7 * DAY];
const dialog = element("sharing", HTMLDialogElement);
const form = element("share-form", HTMLFormElement);
const [right, lifetimeMenu] = ["right", "time"].map((id) => element(id, HTMLSelectElement));
const makeButton = element("make", HTMLButtonElement);
const linkField = element("link", HTMLInputElement);
/** The machine whose links are listed, or null for all machines. @type {string | null} */
let machine = null;
/** The id of the link in `linkField`. */
let newestId = "";
/** @type {{site: string | null, maxSeconds: number}} */
let settings = { site: null, maxSeconds: HOUR };

/** @param {string | null} site @param {number} maxSeconds the seconds that this person's links may last */
export function configureSharing(site, maxSeconds) {
  settings = { site, maxSeconds };
}

/** @param {number} seconds */
function lifetimeOption(seconds) {
  const units = { day: DAY, hour: HOUR, minute: MINUTE };
  const [unit, size] = Object.entries(units).find(([, size]) => seconds % size === 0) ?? ["second", 1];
  const length = (seconds / size).toLocaleString("en", { style: "unit", unit, unitDisplay: "long" });
  return new Option(`For ${length}`, String(seconds));
}

/**
 * The full address of a link. A site without a path of its own has the gateway under this page's path.
 * @param {string} path
 */
function urlOf(path) {
  const base = new URL(settings.site ? `${settings.site}/` : location.href);
  if (base.pathname === "/") base.pathname = location.pathname;
  return new URL(path, base).href;
}

/** Runs `work`, and then fetches and shows the current links. @param {() => Promise<unknown>} work */
async function runAndRefresh(work) {
  try {
    await work();
    /** @type {Link[]} */
    const all = await callApi("GET", "shares");
    const links = all.filter((link) => machine === null || link.machine === machine);
    element("links").replaceChildren(...links.map(rowOf));
    element("no-links").hidden = machine !== null || links.length > 0;
    element("made").hidden = !links.some((link) => link.id === newestId);
    element("sharing-problem").textContent = "";
  } catch (error) {
    element("sharing-problem").textContent = sentence(error);
  }
}

/** @param {Link} link */
function rowOf({ id, machine: name, right, expires, is_stopped }) {
  const row = copyOf("share");
  const end = new Date(expires * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  inside(row, "b").textContent = machine === null ? name : "";
  inside(row, "span").textContent = is_stopped ? "Its VM has stopped" : `May ${right} until ${end}`;
  inside(row, "small").textContent = id === newestId ? `Link ${id}, shown above` : `Link ${id}`;
  inside(row, "button").onclick = (event) => {
    // The second click of a double click revokes no second link.
    if (event.detail > 1) event.preventDefault();
    else runAndRefresh(() => callApi("DELETE", `shares/${id}`));
  };
  return row;
}

/** Opens the dialog for one machine, or with null for all links of this person. @param {string | null} name */
export async function openSharing(name) {
  machine = name;
  newestId = "";
  linkField.value = "";
  element("sharing-title").textContent = name === null ? "Your links" : `Share ${name}`;
  const lifetimes = new Set(LIFETIMES.map((seconds) => Math.min(seconds, settings.maxSeconds)));
  lifetimeMenu.replaceChildren(...[...lifetimes].map(lifetimeOption));
  lifetimeMenu.value = String(Math.min(HOUR, settings.maxSeconds));
  right.value = "watch";
  form.hidden = name === null;
  element("links").replaceChildren();
  element("made").hidden = element("no-links").hidden = true;
  element("sharing-problem").textContent = "";
  dialog.showModal();
  await runAndRefresh(async () => {});
}

form.onsubmit = async (/** @type {SubmitEvent} */ event) => {
  event.preventDefault();
  makeButton.disabled = true;
  await runAndRefresh(async () => {
    /** @type {Link} */
    const link = await callApi("POST", "shares", { machine, right: right.value, seconds: Number(lifetimeMenu.value) });
    newestId = link.id;
    linkField.value = urlOf(link.path ?? "");
  });
  makeButton.disabled = false;
  element("copy").textContent = "Copy";
  linkField.focus();
  linkField.select();
};
// The second click of a double click makes no second link.
makeButton.onclick = (/** @type {MouseEvent} */ event) => {
  if (event.detail > 1) event.preventDefault();
};
element("copy").onclick = () => {
  linkField.select();
  // Unlike `navigator.clipboard`, `execCommand` works over plain HTTP.
  if (document.execCommand("copy")) element("copy").textContent = "Copied";
};
element("all-links").onclick = () => openSharing(null);
element("done").onclick = () => dialog.close();
