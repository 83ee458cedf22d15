// The page: its toolbar, its readout, and staying connected.

import { Controls } from "./input.js";
import { Connection } from "./rfb.js";
import { Speaker } from "./sound.js";

/**
 * @typedef {{name: string, renderer: string, heads: number, viewOnly: boolean, hasMouse: boolean,
 *   servesAgent: boolean, hasSound: boolean, hasOpus: boolean}} About
 */

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const canvas = /** @type {HTMLCanvasElement} */ (element("screen"));
const heads = /** @type {HTMLSelectElement} */ (element("head"));
const typing = /** @type {HTMLDialogElement} */ (element("typing"));
const text = /** @type {HTMLTextAreaElement} */ (element("text"));
const stage = element("stage");

const query = new URLSearchParams(location.search);
const controls = new Controls(canvas);
const speaker = new Speaker();
/** @type {About | null} */
let known = null;
let sizing = "fit";
let noticeTimer = 0;
let resizeTimer = 0;

/** One of the server's routes, with the token and the head. @param {string} path */
const route = (path) => new URL(`${path}?${query}`, location.href);

/** The same, for a WebSocket. @param {string} path */
const socketRoute = (path) => new URL(route(path).href.replace(/^http/, "ws"));

/** @param {string} message @param {number} [seconds] how long to show it, if not until the next */
function notify(message, seconds) {
  clearTimeout(noticeTimer);
  element("notice").textContent = message;
  if (seconds) noticeTimer = setTimeout(notify, seconds * 1000, "");
}

function layOut() {
  stage.classList.toggle("fit", sizing !== "actual");
  const fit = Math.min(stage.clientWidth / canvas.width, stage.clientHeight / canvas.height);
  const scale = sizing === "actual" ? 1 / devicePixelRatio : fit;
  Object.assign(canvas.style, { width: `${canvas.width * scale}px`, height: `${canvas.height * scale}px` });
  element("size").textContent = canvas.width ? `${canvas.width} × ${canvas.height}` : "";
}

/** A guest needs a while for each mode, so wait until the window has stopped changing. */
function followWindow() {
  clearTimeout(resizeTimer);
  if (sizing !== "follow") return;
  resizeTimer = setTimeout(() => {
    controls.connection?.requestSize(stage.clientWidth, stage.clientHeight);
    resizeTimer = setTimeout(checkThatGuestFollowed, 8000);
  }, 300);
}

/** The agent rounds a width down to a multiple of 8. */
function checkThatGuestFollowed() {
  const hasFollowed = canvas.height === stage.clientHeight && Math.abs(canvas.width - stage.clientWidth) < 8;
  if (!hasFollowed && controls.connection) notify("The guest has not followed the window's size yet, so its picture is scaled.", 5);
}

/** @param {string} choice */
function setSizing(choice) {
  sizing = choice;
  for (const id of ["fit", "actual", "follow"]) element(id).ariaPressed = String(id === choice);
  layOut();
  followWindow();
}

function followSound() {
  const isWanted = controls.connection && element("sound").ariaPressed === "true";
  if (isWanted && known?.hasSound) speaker.start(socketRoute("sound"), known.hasOpus);
  else speaker.stop();
}

/** @param {About} about */
function describe(about) {
  // With an agent, the desktop follows the window unless the user chooses otherwise.
  if (!known && about.servesAgent && !about.viewOnly) setSizing("follow");
  known = about;
  element("sound").hidden = !about.hasSound;
  document.title = element("name").textContent = about.name;
  element("renderer").textContent = about.renderer + (about.viewOnly ? " · view only" : "");
  document.body.classList.toggle("view-only", about.viewOnly);
  element("capture").hidden = !about.hasMouse;
  if (heads.length !== about.heads) {
    heads.replaceChildren(...Array.from({ length: about.heads }, (_, i) => new Option(`Head ${i}`, String(i))));
    heads.value = query.get("head") ?? "0";
  }
  heads.hidden = about.heads < 2;
}

/** Returns false if the server no longer takes our token. */
async function refreshAbout() {
  const response = await fetch(route("about"));
  if (response.status === 401) return false;
  if (!response.ok) throw new Error((await response.text()).trim());
  describe(await response.json());
  return true;
}

/** @param {boolean} isConnected */
function showConnected(isConnected) {
  document.body.classList.toggle("connected", isConnected);
  element("light").ariaLabel = isConnected ? "Connected" : "Not connected";
}

/** @param {Connection} connection */
function startReadout(connection) {
  let before = { ...connection.totals, time: performance.now() };
  return setInterval(() => {
    const now = { ...connection.totals, time: performance.now() };
    const seconds = (now.time - before.time) / 1000;
    const kilobits = ((now.bytes - before.bytes) * 8) / 1000 / seconds;
    element("rate").textContent = `${Math.round((now.frames - before.frames) / seconds)} fps`;
    element("bandwidth").textContent = kilobits < 1000 ? `${Math.round(kilobits)} kbit/s` : `${(kilobits / 1000).toFixed(1)} Mbit/s`;
    element("codec").textContent = connection.codec || "Lossless";
    connection.codec = "";
    before = now;
  }, 1000);
}

/** Runs one connection until it ends. @param {() => void} onOpen */
async function connect(onOpen) {
  const connection = new Connection(socketRoute("websockify"), canvas);
  connection.addEventListener("resize", () => {
    layOut();
    // A new mode often means a guest that has booted, with more heads or devices than before.
    refreshAbout().catch(() => {});
  });
  connection.addEventListener("refusal", () => {
    setSizing("fit");
    notify("This VM cannot be resized from outside. Change the mode in the guest.", 5);
  });
  connection.addEventListener("open", () => {
    controls.connection = connection;
    showConnected(true);
    notify("");
    followWindow();
    followSound();
    if (!typing.open) canvas.focus({ preventScroll: true });
    onOpen();
  });
  const readout = startReadout(connection);
  try {
    await connection.run();
  } finally {
    clearInterval(readout);
    controls.connection = null;
    followSound();
    document.exitPointerLock();
    showConnected(false);
  }
}

async function stayConnected() {
  for (let failures = 0; ; failures++) {
    const head = query.get("head");
    try {
      if (!(await refreshAbout())) return notify("virtgpud has a new token. Open the URL that it printed.");
      await connect(() => (failures = 0));
    } catch (error) {
      if (head !== query.get("head")) continue;
      const reason = error instanceof Error && !(error instanceof TypeError) ? error.message : "virtgpud does not answer";
      notify(`Reconnecting: ${reason}.`);
    }
    await new Promise((resolve) => setTimeout(resolve, Math.min(250 * 2 ** failures, 4000)));
  }
}

async function typeText() {
  typing.close();
  canvas.focus({ preventScroll: true });
  notify("Typing… Esc stops it.");
  const response = await fetch(route("type"), { method: "POST", body: text.value }).catch(() => null);
  notify("");
  if (response?.ok) {
    text.value = "";
  } else {
    element("problem").textContent = response ? await response.text() : "virtgpud does not answer";
    typing.showModal();
  }
}

function saveScreenshot() {
  canvas.toBlob((png) => {
    if (!png) return;
    const download = `${document.title}-${new Date().toISOString().slice(0, 19).replace(/\D/g, "")}.png`;
    const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(png), download });
    link.click();
    setTimeout(URL.revokeObjectURL, 60_000, link.href);
  });
}

async function enterFullScreen() {
  await stage.requestFullscreen();
  // Where the browser allows it, Escape and Alt-Tab then go to the guest too.
  const { keyboard } = /** @type {{keyboard?: {lock: () => Promise<void>}}} */ (navigator);
  await keyboard?.lock().catch(() => {});
}

/** @type {Record<string, () => unknown>} */
const actions = {
  fit: () => setSizing("fit"),
  actual: () => setSizing("actual"),
  follow: () => setSizing("follow"),
  fullscreen: enterFullScreen,
  capture: () => canvas.requestPointerLock(),
  reboot: () => controls.chord("ControlLeft", "AltLeft", "Delete"),
  save: saveScreenshot,
  sound: () => {
    element("sound").ariaPressed = String(element("sound").ariaPressed !== "true");
    followSound();
  },
  paste: () => {
    element("problem").textContent = "";
    typing.showModal();
  },
  cancel: () => typing.close(),
  type: typeText,
};
for (const [id, action] of Object.entries(actions)) {
  element(id).onclick = () => {
    action();
    if (!typing.open) canvas.focus({ preventScroll: true });
  };
}
// The guest may have found its mouse since we last asked.
element("toolbar").onpointerenter = () => refreshAbout().catch(() => {});
heads.onchange = () => {
  query.set("head", heads.value);
  history.replaceState(null, "", `?${query}`);
  controls.connection?.close();
};
new ResizeObserver(() => {
  layOut();
  followWindow();
}).observe(stage);
stayConnected();
