// The dialog that makes and revokes one machine's share links.

import { ask } from "./api.js";
import { copyOf, element, inside, sentence } from "./dom.js";

/** @typedef {{id: string, machine: string, right: string, expires: number, path: string | null}} Link */

const dialog = element("sharing", HTMLDialogElement);
const field = element("link", HTMLInputElement);
let machine = "";
/** The id of the link in `field`. */
let newest = "";

/** Does `work`, and then shows the links as they are. @param {() => Promise<unknown>} work */
async function change(work) {
  try {
    await work();
    /** @type {Link[]} */
    const links = await ask("GET", "shares");
    element("links").replaceChildren(...links.filter((link) => link.machine === machine).map(rowOf));
    element("made").hidden = !links.some((link) => link.id === newest);
    element("sharing-problem").textContent = "";
  } catch (error) {
    element("sharing-problem").textContent = sentence(error);
  }
}

/** @param {Link} link */
function rowOf({ id, right, expires }) {
  const row = copyOf("share");
  const end = new Date(expires * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  inside(row, "span").textContent = `May ${right} until ${end}`;
  inside(row, "button").onclick = () => change(() => ask("DELETE", `shares/${id}`));
  return row;
}

/** @param {string} name */
export async function openSharing(name) {
  [machine, newest, field.value] = [name, "", ""];
  element("sharing-title").textContent = `Share ${name}`;
  element("links").replaceChildren();
  element("made").hidden = true;
  dialog.showModal();
  await change(async () => {});
}

element("share-form").onsubmit = async (event) => {
  event.preventDefault();
  await change(async () => {
    const [right, time] = ["right", "time"].map((id) => element(id, HTMLSelectElement).value);
    /** @type {Link} */
    const link = await ask("POST", "shares", { machine, right, seconds: Number(time) });
    [newest, field.value] = [link.id, new URL(link.path ?? "", location.href).href];
  });
  element("copy").textContent = "Copy";
  field.select();
};
element("copy").onclick = () => {
  field.select();
  // Unlike its successor, this works over plain HTTP.
  if (document.execCommand("copy")) element("copy").textContent = "Copied";
};
element("done").onclick = () => dialog.close();
