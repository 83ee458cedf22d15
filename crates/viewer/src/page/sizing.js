// The buttons for the size, and asking the guest to match the window.

import { desk } from "./desk.js";
import { element } from "./dom.js";
import { dismiss, notify } from "./notices.js";
import { session } from "./session.js";
import { stage } from "./stage.js";
import { preference } from "./stored.js";
import { layOut, idealSizes, view } from "./view.js";

/** The agent rounds a width down to a multiple of this. */
const WIDTH_STEP = 8;
/** A guest needs a while for each mode, so it is asked only once the window has kept its size for this long. */
const RESIZE_DEBOUNCE = 300;
/** The milliseconds that the guest gets to resize. */
const RESIZE_TIMEOUT = 8000;
const CANNOT_RESIZE = "This VM cannot be resized from outside. Change the mode in the guest.";
const AGENT_NOT_RUNNING =
  "This VM is resized through its agent, which is not running. It will follow once someone has logged in.";

const modePreference = preference("size");
const largePixelsPreference = preference("large pixels");
let chosenMode = modePreference.value;
let isLarge = largePixelsPreference.value === "true";
/** The sizes that the guest was last asked for. */
let lastRequest = "";
/** Whether the guest has not resized within `RESIZE_TIMEOUT`. */
let isRequestIgnored = false;
let timer = 0;

/**
 * The mode in force: "fit", "actual", or "follow", in which the guest is resized to the window. Unless the user chooses
 * "follow", the page forces neither a phone's size on a desktop, nor any size on one of several heads.
 */
function sizeMode() {
  const resizesByDefault =
    session.about?.servesAgent && session.about.heads === 1 && !matchMedia("(pointer: coarse)").matches;
  const mode = chosenMode ?? (resizesByDefault ? "follow" : "fit");
  return mode === "follow" && session.about?.viewOnly ? "fit" : mode;
}

/** Whether each head has the size of its share of the window. */
const guestMatchesWindow = () =>
  idealSizes().every(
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
function keepGuestSized() {
  const { about } = session;
  const isWanted = sizeMode() === "follow" && (about?.canResize || about?.servesAgent);
  if (!isWanted || !desk.heads.every((head) => head.isOpen)) {
    clearTimeout(timer);
    lastRequest = "";
    timer = 0;
    return;
  }
  const sizes = idealSizes().map(({ head, width, height }) => `${head.index}: ${width}x${height}`);
  const wanted = [...sizes.sort(), about.canResize, about.hasAgent].join();
  if (wanted !== lastRequest) setTimer(RESIZE_DEBOUNCE, requestSizes);
  else if (isSizedByAnother()) checkThatGuestResized();
  // The guest may also change its display mode by itself.
  else if (!timer && !isRequestIgnored && !guestMatchesWindow()) setTimer(RESIZE_TIMEOUT, checkThatGuestResized);
  lastRequest = wanted;
}

function requestSizes() {
  for (const { head, width, height } of idealSizes()) head.connection?.requestSize(width, height);
  setTimer(RESIZE_TIMEOUT, checkThatGuestResized);
}

function checkThatGuestResized() {
  if (!session.about?.canResize || isRequestIgnored || guestMatchesWindow()) return;
  isRequestIgnored = true;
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

/** Lays the heads out, and updates the buttons. The Resize button looks pressed only while the guest does resize. */
function refresh() {
  view.fits = sizeMode() !== "actual";
  view.pixelSize = isLarge ? Math.max(1, Math.round(devicePixelRatio)) : 1;
  layOut();
  keepGuestSized();
  if (isRequestIgnored && guestMatchesWindow()) {
    isRequestIgnored = false;
    dismiss("size");
  }
  const canResize = Boolean(session.about?.canResize);
  const pressedMode = sizeMode() === "follow" && (isRequestIgnored || !canResize) ? "fit" : sizeMode();
  for (const id of ["fit", "actual", "follow"]) element(id).ariaPressed = String(id === pressedMode);
  element("follow").classList.toggle("idle", !canResize);
  Object.assign(element("large"), {
    hidden: Math.round(devicePixelRatio) < 2 || sizeMode() === "fit",
    ariaPressed: String(isLarge),
  });
}

/** @param {string} mode */
function choose(mode) {
  const isUnavailable = mode === "follow" && !session.about?.canResize;
  if (isUnavailable) notify("size", session.about?.servesAgent ? AGENT_NOT_RUNNING : CANNOT_RESIZE, { seconds: 8 });
  else dismiss("size");
  if (isUnavailable && !session.about?.servesAgent) return;
  view.zoom = 1;
  lastRequest = "";
  isRequestIgnored = false;
  chosenMode = mode;
  modePreference.value = mode;
  refresh();
}

/**
 * Refreshes when the pixel ratio changes. A window that moves to another screen keeps its size in CSS pixels, so no
 * `ResizeObserver` reports the move.
 */
function watchRatio() {
  matchMedia(`(resolution: ${devicePixelRatio}dppx)`).addEventListener("change", watchRatio, { once: true });
  refresh();
}

for (const id of ["fit", "actual", "follow"]) element(id).onclick = () => choose(id);
element("large").onclick = () => {
  isLarge = !isLarge;
  largePixelsPreference.value = String(isLarge);
  refresh();
};
desk.addEventListener("change", refresh);
session.on("close", refresh);
new ResizeObserver(refresh).observe(stage);
watchRatio();
