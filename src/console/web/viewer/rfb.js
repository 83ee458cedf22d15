// One RFB connection to virtgpud, drawn on a canvas.

import { H264, Tight } from "./decoders.js";
import { Reader } from "./reader.js";

const COPY = 1;
const TIGHT = 7;
const VIDEO = 50;
const QUALITY = -32 + 7;
const SCANCODES = -258;
const LEDS = -261;
const DESKTOP_SIZE = -308;
const FENCE = -312;
const CONTINUOUS = -313;
const CURSOR = -314;
const RELATIVE_POINTER = 0x56475052;

/** @param {number} value */
const u16 = (value) => [(value >> 8) & 255, value & 255];
/** @param {number} value */
const u32 = (value) => [...u16(value >> 16), ...u16(value)];

/** Fires `open`, `resize`, and `refusal` when the guest cannot be resized. */
export class Connection extends EventTarget {
  /** Since the connection began. */
  totals = { frames: 0, bytes: 0 };
  /** The lossy codec that was last used, if any has been since this was cleared. */
  codec = "";
  capsLock = false;
  numLock = false;

  #socket;
  #reader;
  #canvas;
  #context;
  #tight = new Tight();
  #video = new H264();
  /** @type {number[]} */
  #encodings = [];

  /** @param {URL} url @param {HTMLCanvasElement} canvas */
  constructor(url, canvas) {
    super();
    this.#canvas = canvas;
    this.#context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d", { alpha: false }));
    const socket = (this.#socket = new WebSocket(url, "binary"));
    socket.binaryType = "arraybuffer";
    const start = (/** @type {ReadableStreamDefaultController} */ queue) => {
      socket.onmessage = ({ data }) => {
        this.totals.bytes += data.byteLength;
        queue.enqueue(new Uint8Array(data));
      };
      socket.onclose = () => queue.close();
    };
    this.#reader = new Reader(new ReadableStream({ start }));
  }

  /** Runs until the connection ends, and then throws the reason. */
  async run() {
    try {
      await this.#handshake();
      this.dispatchEvent(new Event("open"));
      for (;;) await this.#receive();
    } finally {
      this.close();
      this.#video.close();
    }
  }

  close() {
    this.#socket.close();
  }

  /** @param {number} scancode @param {number} keysym @param {boolean} down */
  key(scancode, keysym, down) {
    this.#send([255, 0, ...u16(Number(down)), ...u32(keysym), ...u32(scancode)]);
  }

  /** @param {number} x @param {number} y @param {number} buttons */
  pointer(x, y, buttons) {
    this.#send([5, buttons, ...u16(x), ...u16(y)]);
  }

  /** @param {boolean} isRelative */
  setRelative(isRelative) {
    const encodings = isRelative ? [...this.#encodings, RELATIVE_POINTER] : this.#encodings;
    this.#send([2, 0, ...u16(encodings.length), ...encodings.flatMap(u32)]);
  }

  /** @param {number} width @param {number} height */
  requestSize(width, height) {
    const size = [...u16(width), ...u16(height)];
    this.#send([251, 0, ...size, 1, 0, ...u32(1), ...u32(0), ...size, ...u32(0)]);
  }

  /** @param {Iterable<number>} bytes */
  #send(bytes) {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(Uint8Array.from(bytes));
  }

  async #handshake() {
    const reader = this.#reader;
    this.#send(await reader.bytes(12));
    this.#send((await reader.bytes(await reader.number(1))).subarray(0, 1));
    if ((await reader.number(4)) !== 0) throw new Error(await reader.text());
    this.#send([1]);
    const [width, height] = [await reader.number(2), await reader.number(2)];
    await reader.bytes(16);
    await reader.text();
    const video = (await H264.isAvailable()) ? [VIDEO] : [];
    this.#encodings = [...video, TIGHT, COPY, QUALITY, CURSOR, DESKTOP_SIZE, SCANCODES, LEDS, FENCE, CONTINUOUS];
    this.setRelative(false);
    this.#resize(width, height);
  }

  /** @param {number} width @param {number} height */
  #resize(width, height) {
    if (width !== this.#canvas.width || height !== this.#canvas.height) Object.assign(this.#canvas, { width, height });
    this.#send([150, 1, ...u32(0), ...u16(width), ...u16(height)]);
    this.dispatchEvent(new Event("resize"));
  }

  async #receive() {
    const reader = this.#reader;
    const kind = await reader.number(1);
    if (kind === 0) {
      await this.#update((await reader.number(3)) & 0xffff);
    } else if (kind === 248) {
      // Echoing a fence only after drawing is what paces the server to this browser.
      await reader.bytes(7);
      const payload = await reader.bytes(await reader.number(1));
      this.#send([248, 0, 0, 0, ...u32(3), payload.length, ...payload]);
    } else if (kind !== 150) {
      throw new Error(`the server sent the unknown message ${kind}`);
    }
  }

  /** @param {number} count */
  async #update(count) {
    const reader = this.#reader;
    const drawings = [];
    for (let i = 0; i < count; i++) {
      const header = await reader.bytes(12);
      const view = new DataView(header.buffer, header.byteOffset);
      const [x, y, width, height] = [0, 2, 4, 6].map((offset) => view.getUint16(offset));
      const encoding = view.getInt32(8);
      if (encoding === TIGHT || encoding === VIDEO) {
        const { ready, codec } = await (encoding === TIGHT ? this.#tight : this.#video).decode(reader, { x, y, width, height });
        if (codec && this.codec !== "H.264") this.codec = codec;
        drawings.push(ready);
      } else if (encoding === COPY) {
        const [fromX, fromY] = [await reader.number(2), await reader.number(2)];
        drawings.push(() => this.#context.drawImage(this.#canvas, fromX, fromY, width, height, x, y, width, height));
      } else {
        await this.#notice(encoding, { x, y, width, height });
      }
    }
    for (const draw of await Promise.all(drawings)) draw(this.#context);
    if (drawings.length > 0) this.totals.frames++;
  }

  /** @param {number} encoding @param {import("./decoders.js").Rect} rect */
  async #notice(encoding, { x, y, width, height }) {
    const reader = this.#reader;
    if (encoding === DESKTOP_SIZE) {
      await reader.bytes(3 + 16 * (await reader.number(1)));
      if (y === 0) this.#resize(width, height);
      else if (y !== 4) this.dispatchEvent(new Event("refusal"));
    } else if (encoding === CURSOR) {
      const pixels = (await reader.bytes(4 + width * height * 4)).subarray(4);
      // A single pixel says that the guest has no cursor of its own.
      this.#canvas.style.cursor = width === 1 ? "" : `url(${cursorImage(pixels, width, height)}) ${x} ${y}, default`;
    } else if (encoding === LEDS) {
      const lights = await reader.number(1);
      [this.numLock, this.capsLock] = [(lights & 2) !== 0, (lights & 4) !== 0];
    } else if (encoding !== SCANCODES) {
      throw new Error(`the server used the unknown encoding ${encoding}`);
    }
  }
}

/** @param {Uint8Array} premultiplied @param {number} width @param {number} height */
function cursorImage(premultiplied, width, height) {
  const straight = Uint8ClampedArray.from(premultiplied, (value, i) => (i % 4 === 3 ? value : (value * 255) / premultiplied[i | 3]));
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  canvas.getContext("2d")?.putImageData(new ImageData(straight, width, height), 0, 0);
  return canvas.toDataURL();
}
