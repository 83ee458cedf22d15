// How large the heads are drawn, and asking the guest to match the window.
//
// Lengths here are in the pixels of the user's screen, not in CSS pixels. A canvas that starts or
// ends between two of those is resampled, and all of it blurs.

import { desk } from "./desk.js";
import { element, stage } from "./dom.js";
import { dismiss, notify } from "./notices.js";
import { session } from "./session.js";
import { preference } from "./stored.js";

/** In CSS pixels: the room for a head's name, and between two heads. */
const [CAPTION, GAP] = [32, 8];
/** In CSS pixels for one of the guest's. */
const MOST_ZOOM = 4;
/** The agent rounds a width down to a multiple of this. */
const WIDTH_STEP = 8;
const FOLLOW_DEADLINE = 8000;
const CANNOT = "This VM cannot be resized from outside. Change the mode in the guest.";
const NOT_YET =
  "This VM is resized through its agent, which is not running. It will follow once someone has logged in.";

const [choice, largePixels] = [preference("size"), preference("large pixels")];
let [chosen, isLarge] = [choice.value, largePixels.value === "true"];
let zoom = 1;
/** The sizes that were last asked for, and whether the guest has let that time pass. */
let [asked, isIgnored] = ["", false];
let timer = 0;

/** A phone's window, or half of a window, is no size to force on a desktop unasked. */
function wish() {
  const follows = session.about?.servesAgent && desk.heads.length === 1 && !matchMedia("(pointer: coarse)").matches;
  const wish = chosen ?? (follows ? "follow" : "fit");
  return wish === "follow" && session.about?.viewOnly ? "fit" : wish;
}

/** The stage's room, and how far its corner is from the next whole pixel. */
function measure() {
  const [box, ratio] = [stage.getBoundingClientRect(), devicePixelRatio];
  const [left, top] = [box.left * ratio, box.top * ratio];
  const isSeveral = desk.heads.length > 1;
  return {
    width: Math.round((box.right - stage.offsetWidth + stage.clientWidth) * ratio) - Math.round(left),
    height: Math.round((box.bottom - stage.offsetHeight + stage.clientHeight) * ratio) - Math.round(top),
    shift: [Math.round(left) - left, Math.round(top) - top],
    caption: isSeveral ? Math.round(CAPTION * ratio) : 0,
    gap: isSeveral ? Math.round(GAP * ratio) : 0,
  };
}

/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
/** @param {import("./head.js").Head[]} row @param {number} scale */
const widths = (row, scale) => row.map(({ canvas }) => Math.round(canvas.width * scale));
/** @param {import("./head.js").Head[]} row @param {number} scale */
const heightOf = (row, scale) => Math.max(0, ...row.map(({ canvas }) => Math.round(canvas.height * scale)));

/** Screen pixels for one of the guest's. */
function chooseScale() {
  const [{ width, height, caption, gap }, rows] = [measure(), desk.rows];
  const across = rows.map((row) => (width - gap * (row.length + 1)) / sum(widths(row, 1)));
  const most = Math.min(...across, (height - caption * rows.length - gap) / sum(rows.map((row) => heightOf(row, 1))));
  if (!(most > 0 && most < Infinity)) return 1;
  // A thin border is better than a blur.
  const fit = most / Math.floor(most) < 1.03 ? Math.floor(most) : most;
  const plain = wish() === "actual" ? pixelSize() : fit;
  const scale = Math.max(Math.min(fit, plain), Math.min(plain * zoom, Math.max(plain, MOST_ZOOM * devicePixelRatio)));
  zoom = scale / plain;
  return scale;
}

/** On a dense screen, the user may want each pixel of the guest to be a square of several. */
const pixelSize = () => (isLarge ? Math.max(1, Math.round(devicePixelRatio)) : 1);

function layOut() {
  stage.classList.toggle("scrolls", wish() === "actual");
  stage.classList.toggle("several", desk.heads.length > 1);
  const [scale, rows, { width, height, shift, caption, gap }] = [chooseScale(), desk.rows, measure()];
  const css = (/** @type {number} */ pixels) => `${pixels / devicePixelRatio}px`;
  const needed = [
    Math.max(...rows.map((row) => sum(widths(row, scale)) + gap * (row.length + 1))),
    sum(rows.map((row) => heightOf(row, scale) + caption)) + gap,
  ];
  Object.assign(element("desk").style, { width: css(needed[0] - 1), height: css(needed[1] - 1) });
  let top = Math.max(0, Math.floor((height - needed[1]) / 2));
  for (const row of rows) {
    let left = Math.max(0, Math.floor((width - needed[0]) / 2)) + gap;
    top += caption;
    for (const head of row) {
      const size = [widths([head], scale)[0], heightOf([head], scale)];
      Object.assign(head.figure.style, {
        left: css(left + shift[0]),
        top: css(top + shift[1]),
        width: css(size[0]),
        height: css(size[1]),
      });
      head.canvas.style.imageRendering = Number.isInteger(scale) || scale > 3 ? "pixelated" : "";
      head.showCursor(Math.max(1, Math.min(devicePixelRatio, devicePixelRatio / scale)));
      left += size[0] + gap;
    }
    top += heightOf(row, scale);
  }
  element("size").textContent = desk.heads.length === 1 ? desk.heads[0].size : "";
}

/** The size that would have each head fill its share of the window. */
function shares() {
  const [{ width, height, caption, gap }, rows] = [measure(), desk.rows];
  const inGuest = (/** @type {number} */ pixels) => Math.min(8192, Math.floor(pixels / pixelSize()));
  const down = inGuest((height - gap) / rows.length - caption);
  return rows.flatMap((row) =>
    row.map((head) => ({ head, width: inGuest((width - gap) / row.length - gap), height: down })),
  );
}

const hasFollowed = () =>
  shares().every(
    ({ head: { canvas }, width, height }) => canvas.height === height && Math.abs(canvas.width - width) < WIDTH_STEP,
  );

/** A guest needs a while for each mode, so this waits until the window has stopped changing. */
function follow() {
  const { about } = session;
  const isWanted =
    wish() === "follow" && (about?.canResize || about?.servesAgent) && desk.heads.every((head) => head.isOpen);
  const sizes = isWanted
    ? JSON.stringify([
        shares()
          .map(({ head, width, height }) => [head.index, width, height])
          .sort(),
        about.canResize,
        about.hasAgent,
      ])
    : "";
  // The guest may also change its mode by itself.
  if (sizes === asked && isWanted && !isIgnored)
    timer ||= hasFollowed() ? 0 : setTimeout(checkThatGuestFollowed, FOLLOW_DEADLINE);
  if (sizes === asked) return;
  asked = sizes;
  clearTimeout(timer);
  timer = 0;
  if (!isWanted) return;
  timer = setTimeout(() => {
    for (const { head, width, height } of shares()) head.connection?.requestSize(width, height);
    timer = setTimeout(checkThatGuestFollowed, FOLLOW_DEADLINE);
  }, 300);
}

function checkThatGuestFollowed() {
  timer = 0;
  if (!session.about?.canResize || isIgnored || hasFollowed()) return;
  isIgnored = true;
  notify("size", "The guest has not followed the window's size, so its picture is scaled.", { seconds: 8 });
  refresh();
}

/** Resize is lit only while it works. */
function refresh() {
  layOut();
  follow();
  isIgnored &&= !hasFollowed();
  const canResize = Boolean(session.about?.canResize);
  const lit = wish() === "follow" && (isIgnored || !canResize) ? "fit" : wish();
  for (const id of ["fit", "actual", "follow"]) element(id).ariaPressed = String(id === lit);
  element("follow").classList.toggle("idle", !canResize);
  Object.assign(element("large"), {
    hidden: Math.round(devicePixelRatio) < 2 || wish() === "fit",
    ariaPressed: String(isLarge),
  });
}

/** @param {string} mode */
function choose(mode) {
  const isInVain = mode === "follow" && !session.about?.canResize;
  if (isInVain) notify("size", session.about?.servesAgent ? NOT_YET : CANNOT, { seconds: 8 });
  else dismiss("size");
  if (isInVain && !session.about?.servesAgent) return;
  [zoom, asked, isIgnored] = [1, "", false];
  choice.value = chosen = mode;
  refresh();
}

/**
 * Zooms, and keeps the point of the picture that was at `from` under `to`.
 * @param {number} factor
 * @param {DOMPoint} from
 * @param {DOMPoint} to
 */
export function moveView(factor, from, to) {
  const canvas = desk.heads[0]?.canvas;
  if (!canvas?.width) return;
  const before = canvas.getBoundingClientRect();
  zoom *= factor;
  layOut();
  const after = canvas.getBoundingClientRect();
  const growth = after.width / before.width;
  stage.scrollBy(
    after.left + (from.x - before.left) * growth - to.x,
    after.top + (from.y - before.top) * growth - to.y,
  );
}

/** A window that moves to another screen keeps its size in CSS pixels, and so no observer hears of it. */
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
