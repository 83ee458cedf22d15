// The clipboard: the usual keys where the browser and the guest allow them, and a panel where not.

import { element, focusGuest, keyField, sentence } from "./dom.js";
import { sendFiles } from "./files.js";
import { chord, isPaste, notePaste, releaseAllButModifiers, waitForPaste } from "./keyboard.js";
import { dismiss, notify } from "./notices.js";
import { request } from "./server.js";
import { session } from "./session.js";
import { inTurn } from "./turns.js";
import { isTyping, listed, standIn, typeOut, typist, untypable } from "./typing.js";

/** @typedef {{text: string, files: File[]}} Pasted */

/** A browser that has something to paste says so right after the key. */
const PASTE_DEADLINE = 150;
/** More would freeze the panel. */
const MOST_SHOWN = 1 << 20;
const CLOSED = "This console lets nothing from your clipboard into the guest.";
const panel = element("clipboard", HTMLDialogElement);
const [outgoing, incoming] = [element("text", HTMLTextAreaElement), element("copied", HTMLTextAreaElement)];
const picture = element("copied-picture", HTMLImageElement);

/** The user may have copied something elsewhere since the guest last copied or was given something. */
let isOursNewer = true;
/** The text of the user's clipboard when that was last read or written, or "" for a picture. @type {string | null} */
let lastSeen = null;
/** @type {((pasted: Pasted | null) => void) | null} */
let onPaste = null;
let copies = 0;

/** @param {Blob} body */
async function giveToGuest(body) {
  const cancel = new AbortController();
  let progress = 0;
  const show = () => notify("clipboard", "Giving the guest the clipboard…", { progress, action: ["Cancel", () => cancel.abort()] });
  const timer = setInterval(show, 500);
  try {
    const signal = AbortSignal.any([session.signal, cancel.signal]);
    await request("PUT", "clipboard", { body, signal, onProgress: (bytes) => (progress = bytes / body.size) });
    dismiss("clipboard");
    return true;
  } catch (error) {
    isOursNewer = true;
    if (cancel.signal.aborted) dismiss("clipboard");
    else notify("clipboard", `Nothing was pasted. ${sentence(error)}`, { isProblem: true, seconds: 10 });
    return false;
  } finally {
    clearInterval(timer);
  }
}

/** For characters that the guest has no keys for. @param {string} text */
export function pasteText(text) {
  waitForPaste();
  inTurn(() => giveToGuest(new Blob([text])));
  chord("ControlLeft", "KeyV");
  notePaste();
  isOursNewer = true;
}

/** Returns whether the guest should get the keys of the paste. @param {Pasted | null} pasted */
function share(pasted) {
  const { about } = session;
  if (!about || !pasted || (!pasted.text && pasted.files.length === 0)) return true;
  const { text, files } = pasted;
  // Otherwise the guest has the same, in more forms, or something newer.
  const isNews = isOursNewer || (lastSeen !== null && text !== lastSeen);
  [isOursNewer, lastSeen] = [false, text];
  if (!isNews) return true;
  if (!about.toGuest) {
    notify("clipboard", CLOSED, { seconds: 6 });
  } else if (!about.hasAgent) {
    const offer = () => openPanel(text);
    notify("clipboard", "The guest cannot see your clipboard, since its agent is not running.", { seconds: 10, action: text ? ["Type it…", offer] : undefined });
    isOursNewer = true;
  } else if (files.length === 1 && files[0].type === "image/png" && !text) {
    return giveToGuest(files[0]);
  } else if (files.length > 0 && (!text || files.every(({ name }) => text.includes(name)))) {
    sendFiles(files);
    return false;
  } else {
    return giveToGuest(new Blob([text]));
  }
  return true;
}

/** @param {Blob | null} copy */
async function showCopy(copy) {
  const isPicture = copy?.type === "image/png";
  URL.revokeObjectURL(picture.src);
  if (copy && isPicture) picture.src = URL.createObjectURL(copy);
  const isText = copy !== null && !isPicture;
  incoming.value = isText && copy.size <= MOST_SHOWN ? await copy.text() : "";
  incoming.placeholder = isText ? "It is too long to show. `virtgpud clipboard get` prints it." : "Copy something in the guest, and it shows here.";
  [picture.hidden, incoming.hidden] = [!isPicture, isPicture];
  element("copy").hidden = isPicture || !incoming.value;
  element("picture-advice").hidden = !isPicture;
}

const fetchCopy = () => request("GET", "clipboard", { signal: session.signal });

/** @param {{types: string[]}} copied */
async function takeFromGuest({ types }) {
  const number = ++copies;
  [isOursNewer, lastSeen] = [false, null];
  // What another viewer copies, or the guest while the user is elsewhere, must not replace the user's clipboard.
  if (types.length === 0 || !document.hasFocus()) return;
  const copy = await fetchCopy().catch((error) => {
    if (number === copies && session.isOpen) notify("clipboard", `Nothing was copied. ${sentence(error)}`, { isProblem: true, seconds: 10 });
  });
  if (!copy || number !== copies) return;
  if (panel.open) return showCopy(copy);
  try {
    const text = copy.type === "image/png" ? "" : await copy.text();
    await (text ? navigator.clipboard.writeText(text) : navigator.clipboard.write([new ClipboardItem({ [copy.type]: copy })]));
    lastSeen = text;
    dismiss("clipboard");
  } catch {
    notify("clipboard", "The guest has copied something, but the browser keeps it from your clipboard.", { seconds: 10, action: ["Show it", () => openPanel()] });
  }
}

function describePanel() {
  const { about, isOpen, layout } = session;
  if (!about) return;
  const lacking = untypable(outgoing.value);
  const [replaced, dropped] = [lacking.filter(standIn), lacking.filter((character) => !standIn(character))];
  element("problem").textContent = [
    lacking.length > 0 && `The guest's keyboard layout (${layout.name}) has no key for some of this.`,
    replaced.length > 0 && `Typing would use plain characters for ${listed(replaced)}${dropped.length > 0 ? "" : " ."}`,
    dropped.length > 0 && `${replaced.length > 0 ? "and" : "Typing would"} leave out ${listed(dropped)} .`,
  ].filter(Boolean).join(" ").replace(/ \.$/, "");
  const isReady = isOpen && outgoing.value !== "";
  Object.assign(element("type"), { textContent: lacking.length > 0 ? "Type it anyway" : "Type it", disabled: !isReady || isTyping() });
  Object.assign(element("give"), { hidden: !about.hasAgent, disabled: !isReady });
  element("type").classList.toggle("primary", !about.hasAgent);
  element("to-guest").hidden = !about.toGuest;
  element("from-guest").hidden = !about.hasAgent || !about.fromGuest;
  element("no-agent").hidden = about.hasAgent;
  element("paste").hidden = !about.toGuest && !about.fromGuest;
}

/** @param {string} [text] */
async function openPanel(text) {
  dismiss("clipboard");
  if (text) outgoing.value = text;
  describePanel();
  await showCopy(null);
  panel.showModal();
  if (session.about?.hasAgent && session.about.fromGuest) await showCopy(await fetchCopy().catch(() => null));
}

/** For a paste that has come without its keys, as from a menu or a phone's keyboard. @param {string} text */
export function offerPanel(text) {
  if (session.about?.toGuest && !session.about.viewOnly) openPanel(text);
  else notify("clipboard", CLOSED, { seconds: 6 });
}

/** Closes the panel, and returns its text. */
function takeText() {
  const text = outgoing.value;
  outgoing.value = "";
  panel.close();
  focusGuest();
  return text;
}

// This comes before the keyboard's own listener, so that the keys wait for the clipboard.
addEventListener("keydown", (event) => {
  if (event.target !== keyField || !isPaste(event) || event.repeat || !session.isOpen || session.about?.viewOnly) return;
  /** @type {Promise<Pasted | null>} */
  const pasted = new Promise((resolve) => setTimeout((onPaste = resolve), PASTE_DEADLINE, null));
  pasted.then(() => (onPaste = null));
  releaseAllButModifiers();
  waitForPaste();
  inTurn(async () => share(await pasted));
}, { capture: true });
keyField.onpaste = (event) => {
  event.preventDefault();
  const text = event.clipboardData?.getData("text/plain").replaceAll("\r\n", "\n") ?? "";
  if (onPaste) onPaste({ text, files: [...(event.clipboardData?.files ?? [])] });
  else if (text) offerPanel(text);
};
addEventListener("focus", () => (isOursNewer = true));
session.on("copied", takeFromGuest);
for (const kind of /** @type {const} */ (["about", "close"])) session.on(kind, describePanel);
typist.addEventListener("change", describePanel);
outgoing.oninput = describePanel;
element("paste").onclick = () => openPanel();
element("type").onclick = () => typeOut(takeText());
element("give").onclick = async () => {
  const text = takeText();
  [isOursNewer, lastSeen] = [false, null];
  if (await inTurn(() => giveToGuest(new Blob([text])))) notify("clipboard", "It is on the guest's clipboard. Paste it there.", { seconds: 4 });
  else outgoing.value ||= text;
};
element("copy").onclick = () => {
  incoming.select();
  // Unlike its successor, this works over plain HTTP.
  if (!document.execCommand("copy")) return;
  panel.close();
  notify("clipboard", "Copied.", { seconds: 2 });
};
