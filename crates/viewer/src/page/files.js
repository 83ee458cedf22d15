// Sending files to the guest's agent. The user drops them on the page, or picks them in a file chooser.

import { element, formatBytes, sentence } from "./dom.js";
import { dismiss, notify } from "./notices.js";
import { request } from "./server.js";
import { session } from "./session.js";

/** The most names of failed files that a notice lists. */
const MAX_LISTED = 3;
const chooser = element("chooser", HTMLInputElement);
/** The files to send. They go one after another, under one notice. @type {File[]} */
const queue = [];

/** Why no file can be sent now, or "" if one can. */
function whyNotSendable() {
  const { about, isOpen } = session;
  if (!about || !isOpen) return "The page is not connected.";
  if (about.viewOnly) return "This console is view-only.";
  if (!about.toGuest) return "This console lets nothing into the guest.";
  return about.hasAgent ? "" : "Files need the guest's agent, spice-vdagent, which is not running.";
}

/** @param {File} file @param {AbortController} cancel */
async function send(file, cancel) {
  const onProgress = (/** @type {number} */ bytes) => {
    const state = bytes < file.size ? `${formatBytes(bytes)} of ${formatBytes(file.size)}` : "the guest is saving it";
    const others = queue.length > 1 ? `; ${queue.length - 1} more to come` : "";
    notify("files", `Sending ${file.name}: ${state}${others}`, {
      progress: bytes / (file.size || 1),
      action: ["Cancel", () => cancel.abort()],
    });
  };
  onProgress(0);
  // A dropped folder looks like a file, and only reading from it fails.
  await file
    .slice(0, 1)
    .arrayBuffer()
    .catch(() => Promise.reject(new Error("it is a folder, or cannot be read")));
  // The request outlives the session, so the upload goes on after a stall of the link.
  await request("POST", "files", { query: { name: file.name }, body: file, signal: cancel.signal, onProgress });
}

/** @param {string[]} names */
const describeFiles = (names) => (names.length === 1 ? names[0] : `${names.length} files`);

/** Queues files for the guest, and tells the user how sending them has ended. @param {File[]} files */
export async function sendFiles(files) {
  if (whyNotSendable())
    return notify("files", `Nothing was sent. ${whyNotSendable()}`, { isProblem: true, seconds: 10 });
  const isAlreadySending = queue.length > 0;
  queue.push(...files);
  if (isAlreadySending) return;
  const cancel = new AbortController();
  const sent = [];
  const failed = [];
  let cause = "";
  dismiss("failed files");
  for (; queue.length > 0; queue.shift()) {
    try {
      await send(queue[0], cancel);
      sent.push(queue[0].name);
    } catch (error) {
      failed.push(queue[0].name);
      cause ||= cancel.signal.aborted ? "It was cancelled." : sentence(error);
    }
  }
  if (sent.length > 0)
    notify("files", `Sent ${describeFiles(sent)} to the guest's desktop or downloads.`, { seconds: 6 });
  else dismiss("files");
  const unlisted = failed.length - MAX_LISTED;
  const failedNames = failed.slice(0, MAX_LISTED).join(", ") + (unlisted > 0 ? ` and ${unlisted} more` : "");
  if (cause) notify("failed files", `Not sent: ${failedNames}. ${cause}`, { isProblem: true });
}

/**
 * Shows the drop target, and sends what is dropped. Left alone, a browser would replace the page with the file.
 * @param {DragEvent} event
 */
function onDrag(event) {
  const files = event.dataTransfer?.types.includes("Files") && event.dataTransfer.files;
  if (!files) return;
  event.preventDefault();
  element("drop").hidden = event.type === "drop" || (event.type === "dragleave" && !event.relatedTarget);
  element("drop").textContent = whyNotSendable() || "Drop to send to the guest";
  if (event.type === "drop") sendFiles([...files]);
}

for (const name of /** @type {const} */ (["dragenter", "dragover", "dragleave", "drop"]))
  addEventListener(name, onDrag);
addEventListener("beforeunload", (event) => {
  if (queue.length > 0) event.preventDefault();
});
session.on("about", ({ servesAgent, toGuest }) => (element("send").hidden = !servesAgent || !toGuest));
// When nothing can be sent, `sendFiles` tells the user why.
element("send").onclick = () => (whyNotSendable() ? sendFiles([]) : chooser.click());
chooser.onchange = () => {
  sendFiles([...(chooser.files ?? [])]);
  chooser.value = "";
};
