// Which heads this window shows, and in what order.

import { element, inside } from "./dom.js";
import { Head } from "./head.js";
import { dismiss, notify } from "./notices.js";
import { setInAddress } from "./server.js";
import { session } from "./session.js";
import { focusGuest, stage } from "./stage.js";

/** The most characters of unknown heads' names that a notice repeats. */
const MAX_QUOTED_LENGTH = 40;
const headMenu = element("head", HTMLSelectElement);
/** The heads to show: numbers with commas between them, or nothing for all. */
let wanted = new URLSearchParams(location.search).get("head") ?? "";
/** The text of the notice about unknown heads, or "" if none is shown. */
let unknownHeadsNotice = "";
let isChosenByKey = false;

/** Fires `change` when a head has come, gone, moved or changed its size. */
class Desk extends EventTarget {
  /** @type {Head[]} */
  heads = [];

  /** The heads in rows, as the guest has arranged them. Heads that the guest does not use come last. */
  get rows() {
    const place = (/** @type {Head} */ head) => session.about?.places[head.index] ?? null;
    const placed = this.heads.flatMap((head) => {
      const corner = place(head);
      return corner ? [{ head, x: corner[0], y: corner[1] }] : [];
    });
    /** @type {(typeof placed)[]} */
    const rows = [[]];
    for (const next of placed.sort((a, b) => a.y - b.y)) {
      const isBelowRow = rows[rows.length - 1].some(({ head, y }) => next.y >= y + Math.max(head.canvas.height, 1));
      if (isBelowRow) rows.push([]);
      rows[rows.length - 1].push(next);
    }
    const ordered = rows.map((row) => row.sort((a, b) => a.x - b.x).map(({ head }) => head));
    ordered[ordered.length - 1].push(...this.heads.filter((head) => !place(head)));
    return ordered;
  }
}

export const desk = new Desk();
const emitChange = () => desk.dispatchEvent(new Event("change"));

/**
 * Which of the VM's `count` heads to show. Also tells the user of wanted heads that the VM lacks.
 * @param {number} count
 */
function chosenIndices(count) {
  const all = Array.from({ length: count }, (_, index) => index);
  const names = wanted
    .split(",")
    .map((name) => name.trim())
    .filter(Boolean);
  const chosen = all.filter((index) => names.some((name) => Number(name) === index));
  const unknown = names
    .filter((name) => !all.includes(Number(name)))
    .join(", ")
    .slice(0, MAX_QUOTED_LENGTH);
  const available = count > 1 ? `heads 0 to ${count - 1}` : "only head 0";
  const text = unknown ? `This VM has no head ${unknown}. It has ${available}.` : "";
  if (text !== unknownHeadsNotice) {
    if (text) notify("head", text, { isProblem: true });
    else dismiss("head");
  }
  unknownHeadsNotice = text;
  return chosen.length > 0 ? chosen : all;
}

/** @param {number} index */
function addHead(index) {
  const head = new Head(index, emitChange);
  inside(head.figure, "button").onclick = () => moveToWindow(head);
  return head;
}

/**
 * Fills the menu of heads, and selects the entry for the heads that are shown.
 * @param {number} count
 * @param {number[]} indices
 */
function offerChoices(count, indices) {
  const value = indices.length === count ? "" : indices.join();
  const options = [
    new Option("All heads", ""),
    ...Array.from({ length: count }, (_, i) => new Option(`Head ${i}`, String(i))),
  ];
  if (value.includes(",")) options.push(new Option(`Heads ${indices.join(", ")}`, value));
  if (headMenu.length !== options.length || value.includes(",")) headMenu.replaceChildren(...options);
  Object.assign(headMenu, { value, hidden: count < 2 });
}

/** Adds, removes and connects heads to match the VM and the choice. */
function update() {
  if (!session.about) return;
  const { heads: count, name } = session.about;
  const indices = chosenIndices(count);
  const earlier = desk.heads;
  desk.heads = indices.map((index) => earlier.find((head) => head.index === index) ?? addHead(index));
  for (const head of earlier.filter((head) => !desk.heads.includes(head))) {
    head.disconnect();
    head.figure.remove();
  }
  element("desk").append(...desk.heads.map((head) => head.figure).filter((figure) => !figure.isConnected));
  if (session.isOpen) for (const head of desk.heads) head.connect();
  offerChoices(count, indices);
  document.title = count > 1 && indices.length === 1 ? `${name} · ${desk.heads[0].name}` : name;
  emitChange();
}

/** @param {string} heads */
function show(heads) {
  wanted = heads;
  setInAddress("head", heads || null);
  update();
}

/**
 * Moves a head to a window of its own. The new window gets a copy of this window's storage, and so the token.
 * @param {Head} head
 */
function moveToWindow(head) {
  const inCss = (/** @type {number} */ pixels) => Math.round(pixels / devicePixelRatio);
  const barsHeight = innerHeight - stage.clientHeight;
  const size = `width=${inCss(head.canvas.width)},height=${inCss(head.canvas.height) + barsHeight}`;
  const windowName = `${location.host}${location.pathname}${head.index}`;
  const opened = open(`?head=${head.index}`, windowName, size);
  if (opened) {
    const others = desk.heads.filter((other) => other !== head);
    show(others.map((other) => other.index).join());
  } else {
    notify("window", "The browser has blocked the new window.", { isProblem: true, seconds: 8 });
  }
  focusGuest();
}

// With the keyboard, each arrow key fires `change`. So the menu keeps the focus, and Esc leads back to the guest.
headMenu.onkeydown = () => (isChosenByKey = true);
headMenu.onpointerdown = () => (isChosenByKey = false);
headMenu.onchange = () => {
  show(headMenu.value);
  if (!isChosenByKey) focusGuest();
};
session.on("about", update);
session.on("preview", (preview) => {
  desk.heads.find((head) => head.index === preview.head)?.connection?.previews.add(preview);
});
session.on("tick", () => desk.heads.forEach((head) => head.tick()));
session.on("close", () => desk.heads.forEach((head) => head.disconnect()));
