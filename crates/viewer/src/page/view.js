// Where and how large the heads are drawn.
//
// Lengths here are in the pixels of the user's screen, not in CSS pixels. A canvas that starts or
// ends between two screen pixels is resampled, and all of it blurs.

import { desk } from "./desk.js";
import { element } from "./dom.js";
import { stage } from "./stage.js";

/** The room for a head's name, in CSS pixels. */
const CAPTION = 32;
/** The room between two heads, in CSS pixels. */
const GAP = 8;
/** The most CSS pixels that a pinch can make of one of the guest's pixels. */
const MAX_ZOOM = 4;
/** A scale within this factor above a whole number is rounded down, since a thin border is better than a blur. */
const SNAP_FACTOR = 1.03;
/** Above this scale, the picture is not smoothed. */
const MAX_SMOOTHED_SCALE = 3;
/** The largest width or height that the guest is asked for. */
const MAX_GUEST_SIZE = 8192;

export const view = {
  /** Whether the picture is scaled to the window. */
  fits: true,
  /** The side of one of the guest's pixels, while the picture is not scaled to the window. */
  pixelSize: 1,
  /** The factor by which a pinch has zoomed, on top of the fitted scale or `pixelSize`. */
  zoom: 1,
};

/** The stage's inner size, and how far the stage's corner is from the next whole pixel. */
function measure() {
  const box = stage.getBoundingClientRect();
  const ratio = devicePixelRatio;
  const left = box.left * ratio;
  const top = box.top * ratio;
  const isSeveral = desk.heads.length > 1;
  return {
    width: Math.round((box.right - stage.offsetWidth + stage.clientWidth) * ratio) - Math.round(left),
    height: Math.round((box.bottom - stage.offsetHeight + stage.clientHeight) * ratio) - Math.round(top),
    shift: { x: Math.round(left) - left, y: Math.round(top) - top },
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

/** Returns how many screen pixels one guest pixel takes, and keeps `view.zoom` within its limits. */
function chooseScale() {
  const { width, height, caption, gap } = measure();
  const rows = desk.rows;
  const scalesAcross = rows.map((row) => (width - gap * (row.length + 1)) / sum(widths(row, 1)));
  const scaleDown = (height - caption * rows.length - gap) / sum(rows.map((row) => heightOf(row, 1)));
  const largest = Math.min(...scalesAcross, scaleDown);
  if (!(largest > 0 && largest < Infinity)) return 1;
  const fit = largest / Math.floor(largest) < SNAP_FACTOR ? Math.floor(largest) : largest;
  const unzoomed = view.fits ? fit : view.pixelSize;
  const minScale = Math.min(fit, unzoomed);
  const maxScale = Math.max(unzoomed, MAX_ZOOM * devicePixelRatio);
  const scale = Math.max(minScale, Math.min(unzoomed * view.zoom, maxScale));
  view.zoom = scale / unzoomed;
  return scale;
}

/** Sets the place and the size of each head. */
export function layOut() {
  stage.classList.toggle("scrolls", !view.fits);
  stage.classList.toggle("several", desk.heads.length > 1);
  const scale = chooseScale();
  const rows = desk.rows;
  const { width, height, shift, caption, gap } = measure();
  const css = (/** @type {number} */ pixels) => `${pixels / devicePixelRatio}px`;
  const deskWidth = Math.max(...rows.map((row) => sum(widths(row, scale)) + gap * (row.length + 1)));
  const deskHeight = sum(rows.map((row) => heightOf(row, scale) + caption)) + gap;
  Object.assign(element("desk").style, { width: css(deskWidth - 1), height: css(deskHeight - 1) });
  let top = Math.max(0, Math.floor((height - deskHeight) / 2));
  for (const row of rows) {
    let left = Math.max(0, Math.floor((width - deskWidth) / 2)) + gap;
    top += caption;
    for (const head of row) {
      const [headWidth] = widths([head], scale);
      const headHeight = heightOf([head], scale);
      Object.assign(head.figure.style, {
        left: css(left + shift.x),
        top: css(top + shift.y),
        width: css(headWidth),
        height: css(headHeight),
      });
      head.canvas.style.imageRendering = Number.isInteger(scale) || scale > MAX_SMOOTHED_SCALE ? "pixelated" : "";
      head.showCursor(Math.max(1, Math.min(devicePixelRatio, devicePixelRatio / scale)));
      left += headWidth + gap;
    }
    top += heightOf(row, scale);
  }
  element("size").textContent = desk.heads.length === 1 ? desk.heads[0].size : "";
}

/** The size that would have each head fill its share of the window. */
export function idealSizes() {
  const { width, height, caption, gap } = measure();
  const rows = desk.rows;
  const inGuest = (/** @type {number} */ pixels) => Math.min(MAX_GUEST_SIZE, Math.floor(pixels / view.pixelSize));
  const rowHeight = inGuest((height - gap) / rows.length - caption);
  return rows.flatMap((row) =>
    row.map((head) => ({ head, width: inGuest((width - gap) / row.length - gap), height: rowHeight })),
  );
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
  view.zoom *= factor;
  layOut();
  const after = canvas.getBoundingClientRect();
  const growth = after.width / before.width;
  stage.scrollBy(
    after.left + (from.x - before.left) * growth - to.x,
    after.top + (from.y - before.top) * growth - to.y,
  );
}
