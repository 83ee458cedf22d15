// The mask of a video: the cells of the screen in which its next frame is drawn. The others stand still, and are exact.

/** The side of a cell, in pixels. */
const CELL = 64;

/**
 * Reads a mask, which has one bit for each cell that `rect` touches: row by row, and from each byte's lowest bit.
 * @param {import("./reader.js").Reader} reader
 * @param {import("./decoders.js").Rect} rect
 */
export async function readMask(reader, { x, y, width, height }) {
  const left = Math.floor(x / CELL);
  const top = Math.floor(y / CELL);
  const columns = Math.ceil((x + width) / CELL) - left;
  const count = columns * (Math.ceil((y + height) / CELL) - top);
  const bits = await reader.bytes(Math.ceil(count / 8));
  const mask = new Path2D();
  for (let cell = 0; cell < count; cell++) {
    const isDrawn = (bits[cell >> 3] >> (cell & 7)) & 1;
    if (isDrawn) mask.rect((left + (cell % columns)) * CELL, (top + Math.floor(cell / columns)) * CELL, CELL, CELL);
  }
  return mask;
}

/**
 * A drawing that does `draw` only within `mask`.
 * @param {Path2D} mask
 * @param {import("./decoders.js").Drawing} draw
 * @returns {import("./decoders.js").Drawing}
 */
export function masked(mask, draw) {
  return (context) => {
    context.save();
    context.clip(mask);
    draw(context);
    context.restore();
  };
}
