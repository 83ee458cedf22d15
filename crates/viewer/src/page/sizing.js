// The buttons for the size, and asking the guest to match the window.

import { desk } from "./desk.js";
import { element } from "./dom.js";
import { dismiss, notify } from "./notices.js";
import { session } from "./session.js";
import { stage } from "./stage.js";
import { preference } from "./stored.js";
import { layOut, shares, view } from "./view.js";

/** The agent rounds a width down to a multiple of this. */
const WIDTH_STEP = 8;
/** A guest needs a while for each mode, so it is asked only once the window has stopped changing. */
const WINDOW_REST = 300;
const FOLLOW_DEADLINE = 8000;
const CANNOT = "This VM cannot be resized from outside. Change the mode in the guest.";
const NOT_YET =
  "This VM is resized through its agent, which is not running. It will follow once someone has logged in.";

const choice = preference("size");
const largePixels = preference("large pixels");
let chosen = choice.value;
let isLarge = largePixels.value === "true";
/** The sizes that the guest was last asked for. */
let asked = "";
/** The guest has not resized within `FOLLOW_DEADLINE`. */
let isIgnored = false;
let timer = 0;

/**
 * The mode in force: "fit", "actual", or "follow", in which the guest is resized to the window. Unless the user chooses
 * that, the page forces neither a phone's size on a desktop, nor any size on one of several heads.
 */
function sizeMode() {
  const follows = session.about?.servesAgent && session.about.heads === 1 && !matchMedia("(pointer: coarse)").matches;
  const mode = chosen ?? (follows ? "follow" : "fit");
  return mode === "follow" && session.about?.viewOnly ? "fit" : mode;
}

/** Whether each head has the size of its share of the window. */
const hasFollowed = () =>
  shares().every(
    ({ head: { canvas }, width, height }) => canvas.height === height && Math.abs(canvas.width - width) < WIDTH_STEP,
  );

const isSizedByAnother = () => desk.heads.some((head) => head.connection?.isSizedByAnother);

/** @param {number} delay @param {() => void} action */
function setTimer(delay, action) {
  clearTimeout(timer);
  timer = setTimeout(() => {
    timer = 0;
    action();
  }, delay);
}

/** Asks the guest to resize whenever the window, or the guest's means to resize, have changed. */
function follow() {
  const { about } = session;
  const isWanted = sizeMode() === "follow" && (about?.canResize || about?.servesAgent);
  if (!isWanted || !desk.heads.every((head) => head.isOpen)) {
    clearTimeout(timer);
    asked = "";
    timer = 0;
    return;
  }
  const sizes = shares().map(({ head, width, height }) => `${head.index}: ${width}x${height}`);
  const wanted = [...sizes.sort(), about.canResize, about.hasAgent].join();
  if (wanted !== asked) setTimer(WINDOW_REST, ask);
  else if (isSizedByAnother()) checkThatGuestFollowed();
  // The guest may also change its mode by itself.
  else if (!timer && !isIgnored && !hasFollowed()) setTimer(FOLLOW_DEADLINE, checkThatGuestFollowed);
  asked = wanted;
}

function ask() {
  for (const { head, width, height } of shares()) head.connection?.requestSize(width, height);
  setTimer(FOLLOW_DEADLINE, checkThatGuestFollowed);
}

function checkThatGuestFollowed() {
  if (!session.about?.canResize || isIgnored || hasFollowed()) return;
  isIgnored = true;
  if (isSizedByAnother()) {
    notify("size", "Another viewer has set the guest's size, so its picture is scaled.", {
      seconds: 15,
      action: ["Resize to this window", () => choose("follow")],
    });
  } else {
    notify("size", "The guest has not followed the window's size, so its picture is scaled.", { seconds: 8 });
  }
  refresh();
}

/** Lays the heads out, and updates the buttons. Resize is lit only while it works. */
function refresh() {
  view.fits = sizeMode() !== "actual";
  view.pixelSize = isLarge ? Math.max(1, Math.round(devicePixelRatio)) : 1;
  layOut();
  follow();
  if (isIgnored && hasFollowed()) {
    isIgnored = false;
    dismiss("size");
  }
  const canResize = Boolean(session.about?.canResize);
  const lit = sizeMode() === "follow" && (isIgnored || !canResize) ? "fit" : sizeMode();
  for (const id of ["fit", "actual", "follow"]) element(id).ariaPressed = String(id === lit);
  element("follow").classList.toggle("idle", !canResize);
  Object.assign(element("large"), {
    hidden: Math.round(devicePixelRatio) < 2 || sizeMode() === "fit",
    ariaPressed: String(isLarge),
  });
}

/** @param {string} mode */
function choose(mode) {
  const isInVain = mode === "follow" && !session.about?.canResize;
  if (isInVain) notify("size", session.about?.servesAgent ? NOT_YET : CANNOT, { seconds: 8 });
  else dismiss("size");
  if (isInVain && !session.about?.servesAgent) return;
  view.zoom = 1;
  asked = "";
  isIgnored = false;
  choice.value = chosen = mode;
  refresh();
}

/**
 * Refreshes when the pixel ratio changes. A window that moves to another screen keeps its size in CSS pixels, so no
 * `ResizeObserver` hears of it.
 */
function watchRatio() {
  matchMedia(`(resolution: ${devicePixelRatio}dppx)`).addEventListener("change", watchRatio, { once: true });
  refresh();
}

for (const id of ["fit", "actual", "follow"]) element(id).onclick = () => choose(id);
element("large").onclick = () => {
  isLarge = !isLarge;
  largePixels.value = String(isLarge);
  refresh();
};
desk.addEventListener("change", refresh);
session.on("close", refresh);
new ResizeObserver(refresh).observe(stage);
watchRatio();
