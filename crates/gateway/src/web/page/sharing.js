// The dialog that makes and revokes share links: those of one machine, or all of this person's.

import { ask } from "./api.js";
import { copyOf, element, inside, sentence } from "./dom.js";

/**
 * @typedef {{id: string, machine: string, right: string, expires: number, is_stopped: boolean, path: string | null}}
 *   Link
 */

const MINUTE = 60;
const HOUR = 3600;
const DAY = 86400;
const TIMES = [15 * MINUTE, HOUR, DAY, 7 * DAY];
const dialog = element("sharing", HTMLDialogElement);
const form = element("share-form", HTMLFormElement);
const [right, time] = ["right", "time"].map((id) => element(id, HTMLSelectElement));
const make = element("make", HTMLButtonElement);
const field = element("link", HTMLInputElement);
/** Null while the dialog lists the links of all machines. @type {string | null} */
let machine = null;
/** The id of the link in `field`. */
let newest = "";
/** @type {{site: string | null, longest: number}} */
let settings = { site: null, longest: HOUR };

/** @param {string | null} site @param {number} longest the seconds that this person's links may last */
export function configureSharing(site, longest) {
  settings = { site, longest };
}

/** @param {number} seconds */
function timeOption(seconds) {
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

/** Does `work`, and then shows the links as they are. @param {() => Promise<unknown>} work */
async function change(work) {
  try {
    await work();
    /** @type {Link[]} */
    const all = await ask("GET", "shares");
    const links = all.filter((link) => machine === null || link.machine === machine);
    element("links").replaceChildren(...links.map(rowOf));
    element("no-links").hidden = machine !== null || links.length > 0;
    element("made").hidden = !links.some((link) => link.id === newest);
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
  inside(row, "small").textContent = id === newest ? `Link ${id}, shown above` : `Link ${id}`;
  inside(row, "button").onclick = ({ detail }) => detail < 2 && change(() => ask("DELETE", `shares/${id}`));
  return row;
}

/** Opens the dialog for one machine, or with null for all links of this person. @param {string | null} name */
export async function openSharing(name) {
  machine = name;
  newest = "";
  field.value = "";
  element("sharing-title").textContent = name === null ? "Your links" : `Share ${name}`;
  const times = new Set(TIMES.map((seconds) => Math.min(seconds, settings.longest)));
  time.replaceChildren(...[...times].map(timeOption));
  time.value = String(Math.min(HOUR, settings.longest));
  right.value = "watch";
  form.hidden = name === null;
  element("links").replaceChildren();
  element("made").hidden = element("no-links").hidden = true;
  element("sharing-problem").textContent = "";
  dialog.showModal();
  await change(async () => {});
}

form.onsubmit = async (/** @type {SubmitEvent} */ event) => {
  event.preventDefault();
  make.disabled = true;
  await change(async () => {
    /** @type {Link} */
    const link = await ask("POST", "shares", { machine, right: right.value, seconds: Number(time.value) });
    newest = link.id;
    field.value = urlOf(link.path ?? "");
  });
  make.disabled = false;
  element("copy").textContent = "Copy";
  field.focus();
  field.select();
};
// The second click of a double click makes no second link.
make.onclick = (/** @type {MouseEvent} */ event) => {
  if (event.detail > 1) event.preventDefault();
};
element("copy").onclick = () => {
  field.select();
  // Unlike `navigator.clipboard`, this works over plain HTTP.
  if (document.execCommand("copy")) element("copy").textContent = "Copied";
};
element("all-links").onclick = () => openSharing(null);
element("done").onclick = () => dialog.close();
