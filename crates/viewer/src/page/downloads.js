// The panel that lists the VM's folder for downloads, and saves its files.

import { copyOf, element, formatBytes, inside, saveAs, sentence } from "./dom.js";
import { dismiss, notify } from "./notices.js";
import { request } from "./server.js";
import { session } from "./session.js";

/** @typedef {{name: string, bytes: number | null, changed: number}} Entry */

const panel = element("downloads", HTMLDialogElement);
/** The names of the folders that lead to the one on show. @type {string[]} */
let path = [];
let listing = new AbortController();

/** @param {string[]} folders */
async function showFolder(folders) {
  listing.abort();
  listing = new AbortController();
  const { signal } = listing;
  path = folders;
  element("folder-name").textContent = path.join(" / ");
  element("folder-up").hidden = path.length === 0;
  element("entries").replaceChildren();
  const state = element("folder-state");
  state.textContent = "Reading the folder…";
  try {
    const answer = await request("GET", "downloads", { query: { name: path.join("/") }, signal });
    const { entries, isPartial } = /** @type {{entries: Entry[], isPartial: boolean}} */ (
      JSON.parse(await answer.text())
    );
    signal.throwIfAborted();
    element("entries").replaceChildren(...entries.map(rowOf));
    state.textContent = entries.length === 0 ? "Nothing is here yet. Save a file in the guest's shared folder." : "";
    if (isPartial) state.textContent = "Some files are not listed: there are too many, or their names are not UTF-8.";
  } catch (error) {
    if (!signal.aborted) state.textContent = `The folder cannot be read. ${sentence(error)}`;
  }
}

/** @param {Entry} entry */
function rowOf({ name, bytes, changed }) {
  const row = copyOf("entry");
  const time = new Date(changed * 1000).toLocaleString([], { dateStyle: "short", timeStyle: "short" });
  inside(row, "bdi").textContent = name;
  inside(row, "span").textContent = bytes === null ? "Folder" : `${formatBytes(bytes)} · ${time}`;
  row.onclick = () => (bytes === null ? showFolder([...path, name]) : download(name, bytes));
  return row;
}

/**
 * A link would be simpler, but browsers store its URL beside the saved file, and the URL has the token.
 * @param {string} name
 * @param {number} bytes
 */
async function download(name, bytes) {
  panel.close();
  const cancel = new AbortController();
  const onProgress = (/** @type {number} */ done) =>
    notify(cancel, `Downloading ${name}: ${formatBytes(done)} of ${formatBytes(bytes)}`, {
      progress: done / (bytes || 1),
      action: ["Cancel", () => cancel.abort()],
    });
  onProgress(0);
  try {
    const query = { name: [...path, name].join("/") };
    saveAs(await request("GET", "download", { query, signal: cancel.signal, onProgress }), name);
    dismiss(cancel);
  } catch (error) {
    if (cancel.signal.aborted) dismiss(cancel);
    else notify(cancel, `${name} was not downloaded. ${sentence(error)}`, { isProblem: true });
  }
}

element("get").onclick = () => {
  panel.showModal();
  showFolder(path);
};
element("folder-up").onclick = () => showFolder(path.slice(0, -1));
session.on("about", ({ hasDownloads }) => (element("get").hidden = !hasDownloads));
