// Saying how the link is: the light, the card over a dead picture, and the figures at the bottom.

import { desk } from "./desk.js";
import { element } from "./dom.js";
import { listedName } from "./server.js";
import { session } from "./session.js";
import { focusGuest } from "./stage.js";

/** The session's link counts as slow after this much silence, which is three beats of the server. */
const SLOW_AFTER = 1500;
/** A head's link gets longer, since it is pinged only after a second of silence. */
const PICTURE_SLOW_AFTER = 3500;
const FIGURES = ["codec", "rate", "bandwidth", "delay"];
/** So many characters at the end of a name stay in view if the name does not fit. */
const NAME_END = 12;
const outage = element("outage");
let figuresTime = performance.now();

/** Whether what is on show is what the guest shows now. */
export const isLive = () => document.body.classList.contains("connected");

/** @param {"connected" | "slow" | "lost"} state @param {string} label */
function showState(state, label) {
  for (const name of ["connected", "slow", "lost"]) document.body.classList.toggle(name, name === state);
  element("light").ariaLabel = element("light").title = label;
  if (state !== "connected") for (const id of FIGURES) element(id).textContent = "";
}

/**
 * Covers the picture with a card that says why it is not live.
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
  element("name-start").textContent = characters.slice(0, -NAME_END).join("");
  element("name-end").textContent = characters.slice(-NAME_END).join("");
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

function showFigures() {
  const seconds = (performance.now() - figuresTime) / 1000;
  if (seconds < 1) return;
  figuresTime = performance.now();
  const all = desk.heads.flatMap((head) => head.takeTotals() ?? []);
  if (!isLive() || all.length === 0) return;
  const kilobits = (all.reduce((sum, { bytes }) => sum + bytes, 0) * 8) / 1000 / seconds;
  element("rate").textContent = `${Math.round(Math.max(...all.map(({ frames }) => frames)) / seconds)} fps`;
  element("bandwidth").textContent =
    kilobits < 1000 ? `${Math.round(kilobits)} kbit/s` : `${(kilobits / 1000).toFixed(1)} Mbit/s`;
  element("codec").textContent = all.find(({ codec }) => codec)?.codec ?? "Lossless";
}

if (listedName) showName((document.title = listedName));
desk.addEventListener("change", showLinkState);
session.on("tick", showLinkState);
session.on("tick", showFigures);
session.on("beat", ({ milliseconds }) => {
  if (isLive() && milliseconds !== null) element("delay").textContent = `${milliseconds} ms`;
});
session.on("about", ({ name, renderer, viewOnly }) => {
  showName(name);
  element("renderer").textContent = renderer;
  document.body.classList.toggle("view-only", viewOnly);
});
