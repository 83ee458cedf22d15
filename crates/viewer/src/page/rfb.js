// One RFB connection to virtgpud, drawn on a canvas. Input goes another way, through the session.

import { H264, Tight, Zlib } from "./decoders.js";
import { Reader } from "./reader.js";

/** The types of the messages that the page sends, and of those that it gets. */
const CLIENT = { SET_ENCODINGS: 2, CUT_TEXT: 6, ENABLE_CONTINUOUS_UPDATES: 150, FENCE: 248, SET_DESKTOP_SIZE: 251 };
const SERVER = { FRAMEBUFFER_UPDATE: 0, CUT_TEXT: 3, END_OF_CONTINUOUS_UPDATES: 150, FENCE: 248 };

// Encodings and pseudo-encodings.
const COPY_RECT = 1;
const ZLIB = 6;
const TIGHT = 7;
const OPEN_H264 = 50;
const QUALITY_7 = -32 + 7;
const LAST_RECT = -224;
const LEDS = -261;
const EXTENDED_DESKTOP_SIZE = -308;
const FENCE = -312;
const CONTINUOUS_UPDATES = -313;
const ALPHA_CURSOR = -314;
const RELATIVE_POINTER = 0x56475052;
const EXTENDED_CLIPBOARD = 0xc0a1e5ce;

const CLIPBOARD_CAPS = 1 << 24;
const FENCE_REQUEST = 2 ** 31;
/** The flags BlockBefore and BlockAfter. */
const FENCE_BLOCKING = 0b11;
const NUM_LOCK_LED = 1 << 1;
const CAPS_LOCK_LED = 1 << 2;
/** The reason for a new size, when another viewer has asked for it. */
const BY_ANOTHER = 2;

/** @param {number} value */
const u16 = (value) => [(value >> 8) & 255, value & 255];
/** @param {number} value */
const u32 = (value) => [...u16(value >> 16), ...u16(value)];

/** @typedef {{url: string, x: number, y: number}} Cursor */
/** @typedef {{onSize: () => void, onCursor: (cursor: Cursor | null) => void, onBytes: () => void}} Listeners */

export class Connection {
  /** What has arrived since the owner last reset this, with the lossy codec that was last used, if any. */
  totals = { frames: 0, bytes: 0, codec: "" };
  /** Milliseconds since the last bytes. The owner counts this up, and whatever arrives resets it. */
  silence = 0;
  /** @type {{capsLock: boolean, numLock: boolean} | null} */
  lights = null;
  /** The present size is one that somebody else has asked for. */
  isSizedByAnother = false;

  #listeners;
  #ending = new AbortController();
  #socket;
  #reader;
  #canvas;
  #context;
  #video = new H264();
  /** @type {Record<number, Tight | Zlib | H264 | undefined>} */
  #decoders = { [TIGHT]: new Tight(), [ZLIB]: new Zlib(), [OPEN_H264]: this.#video };
  /** @type {number[]} */
  #encodings = [];

  /** @param {WebSocket} socket @param {HTMLCanvasElement} canvas @param {Listeners} listeners */
  constructor(socket, canvas, listeners) {
    this.#socket = socket;
    this.#canvas = canvas;
    this.#listeners = listeners;
    this.#context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d", { alpha: false }));
    const { signal } = this.#ending;
    const start = (/** @type {ReadableStreamDefaultController} */ queue) => {
      const receive = (/** @type {MessageEvent} */ { data }) => {
        this.totals.bytes += data.byteLength;
        this.silence = 0;
        listeners.onBytes();
        queue.enqueue(new Uint8Array(data));
      };
      socket.addEventListener("message", receive, { signal });
      socket.addEventListener("close", () => queue.close(), { signal });
      signal.onabort = () => queue.error(signal.reason);
    };
    this.#reader = new Reader(new ReadableStream({ start }));
  }

  /** Runs until the connection ends, and then throws the reason. */
  async run() {
    try {
      await this.#handshake();
      for (;;) await this.#receive();
    } finally {
      this.close();
      this.#video.close();
    }
  }

  /** Closes the connection. Nothing is drawn from now on, since the canvas may soon be another connection's. */
  close() {
    this.#ending.abort();
    this.#socket.close();
  }

  /** Asks the server for an echo, since a still screen sends nothing by itself. */
  ping() {
    this.#send([CLIENT.FENCE, 0, 0, 0, ...u32(FENCE_REQUEST), 0]);
  }

  /**
   * Sends the list of encodings, which also tells the server whether the pointer is captured.
   * @param {boolean} isRelative
   */
  setRelative(isRelative) {
    const encodings = isRelative ? [...this.#encodings, RELATIVE_POINTER] : this.#encodings;
    this.#send([CLIENT.SET_ENCODINGS, 0, ...u16(encodings.length), ...encodings.flatMap(u32)]);
  }

  /** @param {number} width @param {number} height */
  requestSize(width, height) {
    this.isSizedByAnother = false;
    const size = [...u16(width), ...u16(height)];
    this.#send([CLIENT.SET_DESKTOP_SIZE, 0, ...size, 1, 0, ...u32(1), ...u32(0), ...size, ...u32(0)]);
  }

  /** @param {Iterable<number>} bytes */
  #send(bytes) {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(Uint8Array.from(bytes));
  }

  async #handshake() {
    const reader = this.#reader;
    // The page takes the server's version, and the first of its security types.
    this.#send(await reader.bytes(12));
    this.#send((await reader.bytes(await reader.number(1))).subarray(0, 1));
    if ((await reader.number(4)) !== 0) throw new Error(await reader.text());
    // ClientInit: the screen is shared.
    this.#send([1]);
    const width = await reader.number(2);
    const height = await reader.number(2);
    // The pixel format is always the same, and the session names the machine.
    await reader.bytes(16);
    await reader.text();
    const video = (await H264.isAvailable()) ? [OPEN_H264] : [];
    this.#encodings = [
      ...video,
      TIGHT,
      COPY_RECT,
      QUALITY_7,
      ALPHA_CURSOR,
      EXTENDED_DESKTOP_SIZE,
      LEDS,
      FENCE,
      CONTINUOUS_UPDATES,
      EXTENDED_CLIPBOARD,
    ];
    this.setRelative(false);
    // The clipboard goes another way. A viewer that says nothing of it is sent every text.
    this.#send([CLIENT.CUT_TEXT, 0, 0, 0, ...u32(-4), ...u32(CLIPBOARD_CAPS)]);
    this.#resize(width, height);
  }

  /** @param {number} width @param {number} height */
  #resize(width, height) {
    this.#ending.signal.throwIfAborted();
    if (width !== this.#canvas.width || height !== this.#canvas.height) Object.assign(this.#canvas, { width, height });
    this.#send([CLIENT.ENABLE_CONTINUOUS_UPDATES, 1, ...u32(0), ...u16(width), ...u16(height)]);
    this.#listeners.onSize();
  }

  async #receive() {
    const reader = this.#reader;
    const kind = await reader.number(1);
    if (kind === SERVER.FRAMEBUFFER_UPDATE) {
      await this.#update((await reader.number(3)) & 0xffff);
    } else if (kind === SERVER.FENCE) {
      // Echoing a fence only after drawing is what paces the server to this browser.
      await reader.bytes(3);
      const flags = await reader.number(4);
      const payload = await reader.bytes(await reader.number(1));
      if (flags >= FENCE_REQUEST)
        this.#send([CLIENT.FENCE, 0, 0, 0, ...u32(FENCE_BLOCKING), payload.length, ...payload]);
    } else if (kind === SERVER.CUT_TEXT) {
      await reader.bytes(3);
      await reader.bytes(Math.abs((await reader.number(4)) | 0));
    } else if (kind !== SERVER.END_OF_CONTINUOUS_UPDATES) {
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
      const decoder = this.#decoders[encoding];
      if (encoding === LAST_RECT) break;
      if (decoder) {
        const { ready, codec } = await decoder.decode(reader, { x, y, width, height });
        if (codec && this.totals.codec !== "H.264") this.totals.codec = codec;
        drawings.push(ready);
      } else if (encoding === COPY_RECT) {
        const fromX = await reader.number(2);
        const fromY = await reader.number(2);
        drawings.push(() => this.#context.drawImage(this.#canvas, fromX, fromY, width, height, x, y, width, height));
      } else {
        await this.#notice(encoding, { x, y, width, height });
      }
    }
    const ready = await Promise.all(drawings);
    this.#ending.signal.throwIfAborted();
    for (const draw of ready) draw(this.#context);
    if (drawings.length > 0) this.totals.frames++;
  }

  /**
   * Reads a rectangle that holds no pixels of the screen.
   * @param {number} encoding
   * @param {import("./decoders.js").Rect} rect
   */
  async #notice(encoding, { x, y, width, height }) {
    const reader = this.#reader;
    if (encoding === EXTENDED_DESKTOP_SIZE) {
      await reader.bytes(3 + 16 * (await reader.number(1)));
      // `x` is the reason for this notice, and `y` is 0 unless it only answers a request.
      if (y !== 0) return;
      this.isSizedByAnother = x === BY_ANOTHER;
      this.#resize(width, height);
    } else if (encoding === ALPHA_CURSOR) {
      const pixels = (await reader.bytes(4 + width * height * 4)).subarray(4);
      // A single pixel says that the guest has no cursor of its own.
      this.#listeners.onCursor(width === 1 ? null : { url: cursorImage(pixels, width, height), x, y });
    } else if (encoding === LEDS) {
      const lights = await reader.number(1);
      this.lights = { numLock: (lights & NUM_LOCK_LED) !== 0, capsLock: (lights & CAPS_LOCK_LED) !== 0 };
    } else {
      throw new Error(`the server used the unknown encoding ${encoding}`);
    }
  }
}

/**
 * A data URL of a cursor's picture, from its premultiplied RGBA bytes.
 * @param {Uint8Array} premultiplied
 * @param {number} width
 * @param {number} height
 */
function cursorImage(premultiplied, width, height) {
  const straight = Uint8ClampedArray.from(premultiplied, (value, i) =>
    i % 4 === 3 ? value : (value * 255) / premultiplied[i | 3],
  );
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  canvas.getContext("2d")?.putImageData(new ImageData(straight, width, height), 0, 0);
  return canvas.toDataURL();
}
