// The clipboard's panel, for when the browser or the guest does not allow the usual keys.

import { PASTING_FORBIDDEN, fetchFromGuest, giveToGuest, noteGuestHasCopied } from "./clipboard.js";
import { element } from "./dom.js";
import { dismiss, notify } from "./notices.js";
import { session } from "./session.js";
import { focusGuest } from "./stage.js";
import { enqueue, noteNewClipboard } from "./inputqueue.js";
import { isTyping, listCharacters, substituteFor, typeOut, typingEvents, untypable } from "./typing.js";

/** The longest copy that is shown. More would freeze the panel. */
const MAX_SHOWN_BYTES = 1 << 20;
const panel = element("clipboard", HTMLDialogElement);
const outgoing = element("text", HTMLTextAreaElement);
const incoming = element("copied", HTMLTextAreaElement);
const picture = element("copied-picture", HTMLImageElement);

export const isPanelOpen = () => panel.open;

/** Shows in the panel what the guest has copied. Null clears that part. @param {Blob | null} copy */
export async function showCopy(copy) {
  const isPicture = copy?.type === "image/png";
  URL.revokeObjectURL(picture.src);
  if (copy && isPicture) picture.src = URL.createObjectURL(copy);
  const isText = copy !== null && !isPicture;
  incoming.value = isText && copy.size <= MAX_SHOWN_BYTES ? await copy.text() : "";
  incoming.placeholder = isText
    ? "It is too long to show. `virtgpud clipboard get` prints it."
    : "Copy something in the guest, and it shows here.";
  picture.hidden = !isPicture;
  incoming.hidden = isPicture;
  element("copy").hidden = isPicture || !incoming.value;
  element("picture-advice").hidden = !isPicture;
}

/**
 * Says what typing would do with characters that have no key. The text ends without a full stop, which would look
 * like one of the characters.
 * @param {string[]} missing
 */
function explainMissingKeys(missing) {
  const replaced = missing.filter(substituteFor);
  const dropped = missing.filter((character) => !substituteFor(character));
  const effects = [];
  if (replaced.length > 0) effects.push(`use plain characters for ${listCharacters(replaced)}`);
  if (dropped.length > 0) effects.push(`leave out ${listCharacters(dropped)}`);
  const cause = `The guest's keyboard layout (${session.layout.name}) has no key for some of this.`;
  return `${cause} Typing would ${effects.join(" and ")}`;
}

/** Updates the panel's texts and buttons. */
function updatePanel() {
  const { about, isOpen } = session;
  if (!about) return;
  const missing = untypable(outgoing.value);
  element("problem").textContent = missing.length > 0 ? explainMissingKeys(missing) : "";
  const isReady = isOpen && outgoing.value !== "";
  Object.assign(element("type"), {
    textContent: missing.length > 0 ? "Type it anyway" : "Type it",
    disabled: !isReady || isTyping(),
  });
  Object.assign(element("give"), { hidden: !about.hasAgent, disabled: !isReady });
  element("type").classList.toggle("primary", !about.hasAgent);
  element("to-guest").hidden = !about.toGuest;
  element("from-guest").hidden = !about.hasAgent || !about.fromGuest;
  element("no-agent").hidden = about.hasAgent;
  element("paste").hidden = !about.toGuest && !about.fromGuest;
}

/** @param {string} [text] */
export async function openPanel(text) {
  dismiss("clipboard");
  if (text) outgoing.value = text;
  updatePanel();
  await showCopy(null);
  panel.showModal();
  if (session.about?.hasAgent && session.about.fromGuest) await showCopy(await fetchFromGuest().catch(() => null));
}

/**
 * Opens the panel for a paste that has come without its keys, as from a menu or a phone's keyboard.
 * @param {string} text
 */
export function offerPanel(text) {
  if (session.about?.toGuest && !session.about.viewOnly) openPanel(text);
  else notify("clipboard", PASTING_FORBIDDEN, { seconds: 6 });
}

/** Closes the panel, and returns its text. */
function takeText() {
  const text = outgoing.value;
  outgoing.value = "";
  panel.close();
  focusGuest();
  return text;
}

for (const kind of /** @type {const} */ (["about", "close"])) session.on(kind, updatePanel);
typingEvents.addEventListener("change", updatePanel);
outgoing.oninput = updatePanel;
element("paste").onclick = () => openPanel();
element("type").onclick = () => typeOut(takeText());
element("give").onclick = async () => {
  const text = takeText();
  noteGuestHasCopied(false);
  noteNewClipboard();
  const isGiven = await enqueue(() => giveToGuest(new Blob([text])));
  if (isGiven) notify("clipboard", "It is on the guest's clipboard. Paste it there.", { seconds: 4 });
  else outgoing.value ||= text;
};
element("copy").onclick = () => {
  incoming.select();
  // Unlike `navigator.clipboard`, `execCommand` works over plain HTTP.
  if (!document.execCommand("copy")) return;
  panel.close();
  notify("clipboard", "Copied.", { seconds: 2 });
};
