// Showing the guest's small answers to input ahead of the updates that will bring them. `previews.rs` says why.
//
// Previews are taken off the canvas before each update, so that the update finds the pixels that the server expects.

/** A preview whose pixels no update has brought after so many milliseconds is taken off for good. */
const LIFETIME = 3000;

/**
 * A small picture and its place. `under` has the pixels that it covers while it is shown.
 * @typedef {{serial: number, x: number, y: number, image: ImageBitmap, under: OffscreenCanvas, until: number}} Shown
 */

/** @param {string} base64 */
function decodePng(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return createImageBitmap(new Blob([bytes], { type: "image/png" }));
}

export class Previews {
  /** The serial number of the frame that the updates have drawn. */
  serial = 0;
  /** Oldest first. @type {Shown[]} */
  #shown = [];
  /** Settles when all earlier previews have been decoded. @type {Promise<unknown>} */
  #decoding = Promise.resolve();
  #expiry = 0;
  #context;
  #signal;

  /** Nothing is drawn once `signal` is aborted. @param {CanvasRenderingContext2D} context @param {AbortSignal} signal */
  constructor(context, signal) {
    this.#context = context;
    this.#signal = signal;
  }

  /** Shows a preview, unless the updates are ahead of it. @param {import("./session.js").Events["preview"]} preview */
  async add({ serial, patches }) {
    if (serial <= this.serial) return;
    const decoded = Promise.all([Promise.all(patches.map(({ png }) => decodePng(png))), this.#decoding]);
    this.#decoding = decoded.then(
      () => {},
      () => {},
    );
    const [images] = await decoded;
    const until = performance.now() + LIFETIME;
    this.around(() => {
      for (const [index, { x, y }] of patches.entries()) {
        const image = images[index];
        this.#shown.push({ serial, x, y, image, under: new OffscreenCanvas(image.width, image.height), until });
      }
    });
  }

  /** Runs `draw` on the canvas without previews, and then shows those that are still ahead. @param {() => void} draw */
  around(draw) {
    if (this.#signal.aborted) return;
    const context = this.#context;
    for (const { under, x, y } of this.#shown.toReversed()) context.drawImage(under, x, y);
    draw();
    const now = performance.now();
    this.#shown = this.#shown.filter(({ serial, until }) => serial > this.serial && until > now);
    for (const { image, under, x, y } of this.#shown) {
      under.getContext("2d")?.drawImage(context.canvas, -x, -y);
      context.drawImage(image, x, y);
    }
    // If the guest has taken a change back at once, no update will come.
    clearTimeout(this.#expiry);
    if (this.#shown.length > 0) this.#expiry = setTimeout(() => this.around(() => {}), this.#shown[0].until - now);
  }

  /** Forgets all previews, for a canvas that has been cleared. */
  clear() {
    this.#shown = [];
  }
}
