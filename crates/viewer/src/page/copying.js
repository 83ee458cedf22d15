// Bringing what the guest copies to the user's clipboard.

import { fetchFromGuest, noteGuestHasCopied, noteGuestIsCurrent } from "./clipboard.js";
import { sentence } from "./dom.js";
import { isCopy } from "./keyevents.js";
import { dismiss, notify } from "./notices.js";
import { isPanelOpen, openPanel, showCopy } from "./panel.js";
import { session } from "./session.js";
import { keyField } from "./stage.js";

/** A copy that comes this soon after the user's last key or click is their doing. */
const COPY_TIMEOUT = 5000;

/** Counts the guest's copies, so that a fetch can tell when a later copy has overtaken it. */
let copyCount = 0;
let lastInputAt = -Infinity;
/**
 * A write to the user's clipboard that still waits for its text. A browser lets a page write the clipboard only while
 * the page has the focus. So a write is begun at the keys of a copy, and is filled if the user has left by the time
 * the text arrives.
 * @type {{fill: (text: Blob) => void, cancel: () => void, written: Promise<void>} | null}
 */
let pendingWrite = null;

function beginWrite() {
  pendingWrite?.cancel();
  /** @type {NonNullable<typeof pendingWrite>} */
  const write = { fill: () => {}, cancel: () => {}, written: Promise.resolve() };
  /** @type {Promise<Blob>} */
  const text = new Promise((fill, cancel) => Object.assign(write, { fill, cancel }));
  write.written = navigator.clipboard.write([new ClipboardItem({ "text/plain": text })]);
  // Most of these writes are cancelled, which leaves the user's clipboard as it is.
  for (const promise of [text, write.written]) promise.catch(() => {});
  setTimeout(write.cancel, COPY_TIMEOUT);
  pendingWrite = write;
}

/** Puts the guest's copy on the user's clipboard. Throws if the browser does not allow it. @param {Blob} copy */
async function writeToClipboard(copy) {
  const text = copy.type === "image/png" ? "" : await copy.text();
  const begun = pendingWrite;
  pendingWrite = null;
  if (begun && text && !document.hasFocus()) {
    begun.fill(new Blob([text], { type: "text/plain" }));
    await begun.written;
  } else {
    begun?.cancel();
    if (text) await navigator.clipboard.writeText(text);
    else await navigator.clipboard.write([new ClipboardItem({ [copy.type]: copy })]);
  }
  noteGuestIsCurrent(text);
  dismiss("clipboard");
}

/**
 * Tells the user of a copy that could not be put on their clipboard, and offers another way to get the copy.
 * @param {Blob} copy
 */
function offerCopy(copy) {
  if (document.hasFocus()) {
    notify("clipboard", "The guest has copied something, but the browser keeps it from your clipboard.", {
      seconds: 10,
      action: ["Show it", () => openPanel()],
    });
  } else {
    const copyNow = () => {
      dismiss("copied");
      writeToClipboard(copy).catch(() => openPanel());
    };
    notify("copied", "What you copied in the guest arrived after you had left the page.", {
      action: ["Copy it", copyNow],
    });
  }
}

/** Fetches what the guest has just copied, if the user should get it. @param {{types: string[]}} copied */
async function takeFromGuest({ types }) {
  copyCount++;
  const thisCopy = copyCount;
  const isWanted = performance.now() - lastInputAt < COPY_TIMEOUT;
  noteGuestHasCopied(isWanted);
  dismiss("copied");
  // What the guest copies by itself while the user is elsewhere must not replace the user's clipboard.
  if (types.length === 0 || !(isWanted || document.hasFocus())) return;
  const copy = await fetchFromGuest().catch((error) => {
    if (thisCopy === copyCount && session.isOpen)
      notify("clipboard", `Nothing was copied. ${sentence(error)}`, { isProblem: true, seconds: 10 });
  });
  if (!copy || thisCopy !== copyCount) return;
  if (isPanelOpen()) await showCopy(copy);
  else await writeToClipboard(copy).catch(() => offerCopy(copy));
}

for (const name of ["keydown", "pointerup"])
  addEventListener(name, () => (lastInputAt = performance.now()), { capture: true });
keyField.addEventListener("keydown", (event) => {
  const canCopy = session.isOpen && session.about?.hasAgent && session.about.fromGuest && !session.about.viewOnly;
  if (canCopy && isCopy(event) && !event.repeat && isSecureContext) beginWrite();
});
session.on("copied", takeFromGuest);
