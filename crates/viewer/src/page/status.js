// The state of the connection: the status light, the card that covers a dead picture, and the statistics in the footer.

import { desk } from "./desk.js";
import { element } from "./dom.js";
import { listedName } from "./server.js";
import { session } from "./session.js";
import { focusGuest } from "./stage.js";

/** The session's link counts as slow after this much silence, which is three heartbeats of the server. */
const SLOW_AFTER = 1500;
/** A head's connection gets longer before it counts as slow, since it is pinged only after a second of silence. */
const PICTURE_SLOW_AFTER = 3500;
/** The ids of the statistics in the footer. */
const STATISTICS = ["codec", "rate", "bandwidth", "delay"];
/** So many characters at the end of a name stay in view if the name does not fit. */
const NAME_END_LENGTH = 12;
const outage = element("outage");
let statisticsShownAt = performance.now();

/** Whether the page's picture is the guest's current one. */
export const isLive = () => document.body.classList.contains("connected");

/** @param {"connected" | "slow" | "lost"} state @param {string} label */
function showState(state, label) {
  for (const name of ["connected", "slow", "lost"]) document.body.classList.toggle(name, name === state);
  element("light").ariaLabel = element("light").title = label;
  if (state !== "connected") for (const id of STATISTICS) element(id).textContent = "";
}

/**
 * Covers the picture with a card that says why the picture is not live.
 * @param {string} title
 * @param {string} text
 * @param {"waiting" | "login" | "refused" | "ended"} kind
 */
export function showOutage(title, text, kind) {
  showState("lost", "Not connected");
  element("outage-title").textContent = title;
  element("outage-text").textContent = text;
  outage.dataset.kind = kind;
  outage.hidden = false;
}

/** @param {string} name */
function showName(name) {
  const characters = [...name];
  element("name").title = name;
  element("name-start").textContent = characters.slice(0, -NAME_END_LENGTH).join("");
  element("name-end").textContent = characters.slice(-NAME_END_LENGTH).join("");
}

function showLinkState() {
  if (!session.isOpen || !desk.heads.every((head) => head.isOpen)) return;
  const isSlow = session.silence > SLOW_AFTER || desk.heads.some((head) => head.silence > PICTURE_SLOW_AFTER);
  showState(isSlow ? "slow" : "connected", isSlow ? "Waiting for the link" : "Connected");
  if (outage.hidden) return;
  const hadFocus = outage.contains(document.activeElement) || document.activeElement === document.body;
  outage.hidden = true;
  if (hadFocus) focusGuest();
}

function showStatistics() {
  const seconds = (performance.now() - statisticsShownAt) / 1000;
  if (seconds < 1) return;
  statisticsShownAt = performance.now();
  const totals = desk.heads.flatMap((head) => head.takeTotals() ?? []);
  if (!isLive() || totals.length === 0) return;
  const kilobits = (totals.reduce((sum, { bytes }) => sum + bytes, 0) * 8) / 1000 / seconds;
  element("rate").textContent = `${Math.round(Math.max(...totals.map(({ frames }) => frames)) / seconds)} fps`;
  element("bandwidth").textContent =
    kilobits < 1000 ? `${Math.round(kilobits)} kbit/s` : `${(kilobits / 1000).toFixed(1)} Mbit/s`;
  element("codec").textContent = totals.find(({ codec }) => codec)?.codec ?? "Lossless";
}

if (listedName) {
  document.title = listedName;
  showName(listedName);
}
desk.addEventListener("change", showLinkState);
session.on("tick", showLinkState);
session.on("tick", showStatistics);
session.on("beat", ({ milliseconds }) => {
  if (isLive() && milliseconds !== null) element("delay").textContent = `${milliseconds} ms`;
});
session.on("about", ({ name, renderer, viewOnly }) => {
  showName(name);
  element("renderer").textContent = renderer;
  document.body.classList.toggle("view-only", viewOnly);
});
