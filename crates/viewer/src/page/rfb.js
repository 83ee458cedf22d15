// One RFB connection to virtgpud, drawn on a canvas. Keys and the pointer go over the WebSocket of `session.js`.
//
// Messages, encodings and flags are named as in RFC 6143 and the community's specification, rfbproto.

import { H264, Tight, Zlib } from "./decoders.js";
import { masked, readMask } from "./mask.js";
import { Previews } from "./previews.js";
import { Reader } from "./reader.js";

/** The types of the messages that the page sends, and of those that it gets. */
const CLIENT = { SET_ENCODINGS: 2, CUT_TEXT: 6, ENABLE_CONTINUOUS_UPDATES: 150, FENCE: 248, SET_DESKTOP_SIZE: 251 };
const SERVER = { FRAMEBUFFER_UPDATE: 0, CUT_TEXT: 3, END_OF_CONTINUOUS_UPDATES: 150, FENCE: 248 };

// Encodings and pseudo-encodings.
const COPY_RECT = 1;
const ZLIB = 6;
const TIGHT = 7;
const OPEN_H264 = 50;
const JPEG_QUALITY_0 = -32;
const JPEG_QUALITY_7 = JPEG_QUALITY_0 + 7;
const LAST_RECT = -224;
const QEMU_LED_STATE = -261;
const EXTENDED_DESKTOP_SIZE = -308;
const FENCE = -312;
const CONTINUOUS_UPDATES = -313;
const CURSOR_WITH_ALPHA = -314;
const EXTENDED_CLIPBOARD = 0xc0a1e5ce;
/** Our own pseudo-encoding, "VGPR" in ASCII: the page has captured the pointer. */
const RELATIVE_POINTER = 0x56475052;
/** Our own pseudo-encoding, "VGFS" in ASCII: the serial number of the frame that an update shows. */
const FRAME_SERIAL = 0x56474653;
/** Our own pseudo-encoding, "VGVM" in ASCII: where the update's H.264 is drawn. */
const VIDEO_MASK = 0x5647564d;

// The handshake.
const PROTOCOL_VERSION_BYTES = 12;
const SECURITY_RESULT_OK = 0;
/** The shared-flag of ClientInit, which lets other viewers stay connected. */
const SHARED = 1;
const PIXEL_FORMAT_BYTES = 16;

const RECTANGLE_HEADER_BYTES = 12;
/** The size of one SCREEN structure of ExtendedDesktopSize. */
const SCREEN_BYTES = 16;
/** The reason that ExtendedDesktopSize gives when another viewer has asked for the size. */
const REASON_OTHER_CLIENT = 2;
/** The status of ExtendedDesktopSize that says that the size is in force. */
const STATUS_NO_ERROR = 0;
/** The action "caps" of Extended Clipboard. */
const CLIPBOARD_CAPS = 1 << 24;

// The flags of a fence.
const FENCE_BLOCK_BEFORE = 1 << 0;
const FENCE_BLOCK_AFTER = 1 << 1;
const FENCE_REQUEST = 2 ** 31;

// The bits of QEMU LED State.
const NUM_LOCK_LED = 1 << 1;
const CAPS_LOCK_LED = 1 << 2;

/** @param {number} value */
const u16 = (value) => [(value >> 8) & 255, value & 255];
/** @param {number} value */
const u32 = (value) => [...u16(value >> 16), ...u16(value)];
/** @param {number} length */
const padding = (length) => new Array(length).fill(0);

/** A cursor's picture as a data URL, and its hotspot. @typedef {{url: string, x: number, y: number}} Cursor */
/** @typedef {{onSize: () => void, onCursor: (cursor: Cursor | null) => void, onBytes: () => void}} Listeners */

export class Connection {
  /** What has arrived since `Head` last reset the totals, with the lossy codec that was last used, if any. */
  totals = { frames: 0, bytes: 0, codec: "" };
  /** Milliseconds since the last bytes. `Head` counts the time up, and any bytes that arrive reset it. */
  silence = 0;
  /**
   * The guest's keyboard LEDs, once the server has reported them.
   * @type {{capsLock: boolean, numLock: boolean} | null}
   */
  leds = null;
  /** Whether another viewer has asked for the present size. */
  isSizedByAnother = false;
  previews;

  #listeners;
  #abortController = new AbortController();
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
    const { signal } = this.#abortController;
    this.previews = new Previews(this.#context, signal);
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
    this.#abortController.abort();
    this.#socket.close();
  }

  /** Asks the server for an echo, since a still screen sends nothing by itself. */
  ping() {
    this.#sendFence(FENCE_REQUEST, []);
  }

  /**
   * Sends the list of encodings, which also tells the server whether the pointer is captured.
   * @param {boolean} isRelative
   */
  setRelative(isRelative) {
    const encodings = isRelative ? [...this.#encodings, RELATIVE_POINTER] : this.#encodings;
    this.#send([CLIENT.SET_ENCODINGS, ...padding(1), ...u16(encodings.length), ...encodings.flatMap(u32)]);
  }

  /** Asks the server for a desktop of one screen with this size. @param {number} width @param {number} height */
  requestSize(width, height) {
    this.isSizedByAnother = false;
    const size = [...u16(width), ...u16(height)];
    const id = u32(1);
    const position = [...u16(0), ...u16(0)];
    const flags = u32(0);
    const screen = [...id, ...position, ...size, ...flags];
    const numberOfScreens = 1;
    this.#send([CLIENT.SET_DESKTOP_SIZE, ...padding(1), ...size, numberOfScreens, ...padding(1), ...screen]);
  }

  /** @param {number} flags @param {Uint8Array | number[]} payload */
  #sendFence(flags, payload) {
    this.#send([CLIENT.FENCE, ...padding(3), ...u32(flags), payload.length, ...payload]);
  }

  /** @param {Iterable<number>} bytes */
  #send(bytes) {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(Uint8Array.from(bytes));
  }

  async #handshake() {
    const reader = this.#reader;
    // The page takes the server's version, and the first of its security types.
    const version = await reader.bytes(PROTOCOL_VERSION_BYTES);
    this.#send(version);
    const numberOfSecurityTypes = await reader.number(1);
    const securityTypes = await reader.bytes(numberOfSecurityTypes);
    this.#send(securityTypes.subarray(0, 1));
    const securityResult = await reader.number(4);
    if (securityResult !== SECURITY_RESULT_OK) throw new Error(await reader.text());
    // ClientInit, which the server answers with ServerInit.
    this.#send([SHARED]);
    const width = await reader.number(2);
    const height = await reader.number(2);
    // The rest is skipped: the pixel format is always the same, and the machine's name comes from the session.
    await reader.bytes(PIXEL_FORMAT_BYTES);
    await reader.text();
    const video = (await H264.isAvailable()) ? [OPEN_H264] : [];
    this.#encodings = [
      ...video,
      TIGHT,
      COPY_RECT,
      JPEG_QUALITY_7,
      CURSOR_WITH_ALPHA,
      EXTENDED_DESKTOP_SIZE,
      QEMU_LED_STATE,
      FENCE,
      CONTINUOUS_UPDATES,
      EXTENDED_CLIPBOARD,
      FRAME_SERIAL,
      VIDEO_MASK,
    ];
    this.setRelative(false);
    // The page moves the clipboard over HTTP, so it announces no formats here. Otherwise the server would send every
    // text that the guest copies. A negative length marks a message of Extended Clipboard.
    const caps = u32(CLIPBOARD_CAPS);
    this.#send([CLIENT.CUT_TEXT, ...padding(3), ...u32(-caps.length), ...caps]);
    this.#resize(width, height);
  }

  /** @param {number} width @param {number} height */
  #resize(width, height) {
    this.#abortController.signal.throwIfAborted();
    if (width !== this.#canvas.width || height !== this.#canvas.height) {
      Object.assign(this.#canvas, { width, height });
      this.previews.clear();
    }
    const enable = 1;
    const wholeScreen = [0, 0, width, height].flatMap(u16);
    this.#send([CLIENT.ENABLE_CONTINUOUS_UPDATES, enable, ...wholeScreen]);
    this.#listeners.onSize();
  }

  async #receive() {
    const reader = this.#reader;
    const kind = await reader.number(1);
    if (kind === SERVER.FRAMEBUFFER_UPDATE) {
      await reader.bytes(1); // Padding.
      const numberOfRectangles = await reader.number(2);
      await this.#readUpdate(numberOfRectangles);
    } else if (kind === SERVER.FENCE) {
      // Echoing a fence only after drawing is what paces the server to this browser.
      await reader.bytes(3); // Padding.
      const flags = await reader.number(4);
      const length = await reader.number(1);
      const payload = await reader.bytes(length);
      if (flags & FENCE_REQUEST) this.#sendFence(FENCE_BLOCK_BEFORE | FENCE_BLOCK_AFTER, payload);
    } else if (kind === SERVER.CUT_TEXT) {
      await reader.bytes(3); // Padding.
      // The content is skipped. Its length is negative in a message of Extended Clipboard.
      const signedLength = (await reader.number(4)) | 0;
      await reader.bytes(Math.abs(signedLength));
    } else if (kind !== SERVER.END_OF_CONTINUOUS_UPDATES) {
      throw new Error(`the server sent the unknown message ${kind}`);
    }
  }

  /** Reads the rectangles of a FramebufferUpdate, and then draws them all at once. @param {number} count */
  async #readUpdate(count) {
    const reader = this.#reader;
    const drawings = [];
    let { serial } = this.previews;
    /** @type {Path2D | null} */
    let mask = null;
    for (let i = 0; i < count; i++) {
      const header = await reader.bytes(RECTANGLE_HEADER_BYTES);
      const view = new DataView(header.buffer, header.byteOffset);
      const [x, y, width, height] = [0, 2, 4, 6].map((offset) => view.getUint16(offset));
      const encoding = view.getInt32(8);
      const decoder = this.#decoders[encoding];
      if (encoding === LAST_RECT) break;
      if (decoder) {
        const { ready, codec } = await decoder.decode(reader, { x, y, width, height });
        if (codec && this.totals.codec !== "H.264") this.totals.codec = codec;
        const clip = encoding === OPEN_H264 ? mask : null;
        drawings.push(clip ? Promise.resolve(ready).then((draw) => masked(clip, draw)) : ready);
      } else if (encoding === VIDEO_MASK) {
        mask = await readMask(reader, { x, y, width, height });
      } else if (encoding === COPY_RECT) {
        const fromX = await reader.number(2);
        const fromY = await reader.number(2);
        drawings.push(() => this.#context.drawImage(this.#canvas, fromX, fromY, width, height, x, y, width, height));
      } else if (encoding === FRAME_SERIAL) {
        serial = await reader.number(8);
      } else {
        await this.#readPseudoRectangle(encoding, { x, y, width, height });
      }
    }
    const ready = await Promise.all(drawings);
    this.#abortController.signal.throwIfAborted();
    this.previews.serial = serial;
    this.previews.around(() => ready.forEach((draw) => draw(this.#context)));
    if (drawings.length > 0) this.totals.frames++;
  }

  /**
   * Reads the rectangle of a pseudo-encoding, which holds no pixels of the screen.
   * @param {number} encoding
   * @param {import("./decoders.js").Rect} rect
   */
  async #readPseudoRectangle(encoding, { x, y, width, height }) {
    const reader = this.#reader;
    if (encoding === EXTENDED_DESKTOP_SIZE) {
      const numberOfScreens = await reader.number(1);
      // The padding and the screens are skipped.
      await reader.bytes(3 + SCREEN_BYTES * numberOfScreens);
      const reason = x;
      // Any other status than "no error" only answers a request, and changes no size.
      const status = y;
      if (status !== STATUS_NO_ERROR) return;
      this.isSizedByAnother = reason === REASON_OTHER_CLIENT;
      this.#resize(width, height);
    } else if (encoding === CURSOR_WITH_ALPHA) {
      await reader.bytes(4); // The encoding of the pixels, which is always Raw.
      const pixels = await reader.bytes(width * height * 4);
      // A single pixel says that the guest has no cursor of its own.
      this.#listeners.onCursor(width === 1 ? null : { url: cursorImage(pixels, width, height), x, y });
    } else if (encoding === QEMU_LED_STATE) {
      const state = await reader.number(1);
      this.leds = { numLock: (state & NUM_LOCK_LED) !== 0, capsLock: (state & CAPS_LOCK_LED) !== 0 };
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
  const straight = Uint8ClampedArray.from(premultiplied, (value, i) => {
    // Alpha is the last of a pixel's four bytes.
    const alphaIndex = i | 3;
    return i === alphaIndex ? value : (value * 255) / premultiplied[alphaIndex];
  });
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  canvas.getContext("2d")?.putImageData(new ImageData(straight, width, height), 0, 0);
  return canvas.toDataURL();
}
