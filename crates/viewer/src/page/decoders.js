// Tight, zlib and H.264 rectangles. Each decoder reads one and returns how to draw it, so that a whole
// update is decoded in parallel and then appears at once.

import { Reader } from "./reader.js";

// Tight's kinds of compression. The lower ones are basic: an optional filter, and the number of a zlib stream.
const FILL = 8;
const JPEG = 9;
const EXPLICIT_FILTER = 0b100;
const STREAM_MASK = 0b011;
// Tight's filters.
const COPY_FILTER = 0;
const PALETTE_FILTER = 1;
const GRADIENT_FILTER = 2;
/** Tight sends shorter data uncompressed, and without a length. */
const MIN_COMPRESSED_BYTES = 12;
// The flags of an H.264 rectangle.
const RESET_DECODER = 1;
const RESET_ALL_DECODERS = 2;

/** @typedef {{x: number, y: number, width: number, height: number}} Rect */
/** @typedef {(context: CanvasRenderingContext2D) => void} Drawing */
/** @typedef {{ready: Drawing | Promise<Drawing>, codec?: string}} Decoded */

/** One of a connection's zlib streams. */
class Inflater {
  #stream = new DecompressionStream("deflate");
  #input = this.#stream.writable.getWriter();
  #output = new Reader(this.#stream.readable);

  /** @param {Uint8Array<ArrayBuffer>} packed @param {number} length */
  inflate(packed, length) {
    // A failure also ends the output, where it is reported.
    this.#input.write(packed).catch(() => {});
    return this.#output.bytes(length);
  }
}

export class Tight {
  #streams = [0, 1, 2, 3].map(() => new Inflater());

  /** @param {Reader} reader @param {Rect} rect @returns {Promise<Decoded>} */
  async decode(reader, { x, y, width, height }) {
    const control = await reader.number(1);
    const kind = control >> 4;
    this.#streams = this.#streams.map((stream, index) => (control & (1 << index) ? new Inflater() : stream));
    if (kind === FILL) {
      const colour = `rgb(${(await reader.bytes(3)).join()})`;
      return { ready: (context) => Object.assign(context, { fillStyle: colour }).fillRect(x, y, width, height) };
    }
    if (kind === JPEG) {
      const jpeg = new Blob([await readSized(reader)], { type: "image/jpeg" });
      return { ready: createImageBitmap(jpeg).then((bitmap) => drawOnce(bitmap, x, y)), codec: "JPEG" };
    }
    const filter = kind & EXPLICIT_FILTER ? await reader.number(1) : COPY_FILTER;
    const palette = filter === PALETTE_FILTER ? await readPalette(reader) : null;
    const rowBytes = !palette ? width * 3 : palette.length === 2 ? Math.ceil(width / 8) : width;
    const length = rowBytes * height;
    const data = await (length < MIN_COMPRESSED_BYTES
      ? reader.bytes(length)
      : this.#streams[kind & STREAM_MASK].inflate(await readSized(reader), length));
    if (filter === GRADIENT_FILTER) undoGradient(data, rowBytes);
    const pixels = palette ? lookUp(palette, data, width, height) : toPixels(data);
    const image = new ImageData(new Uint8ClampedArray(pixels.buffer), width, height);
    return { ready: (context) => context.putImageData(image, x, y) };
  }
}

/** Decodes the Zlib encoding, in which a gateway sends the pictures of a VNC server without Tight. */
export class Zlib {
  #stream = new Inflater();

  /** @param {Reader} reader @param {Rect} rect @returns {Promise<Decoded>} */
  async decode(reader, { x, y, width, height }) {
    const blueFirst = await this.#stream.inflate(await reader.bytes(await reader.number(4)), 4 * width * height);
    const image = new ImageData(width, height);
    const { data } = image;
    for (let i = 0; i < data.length; i += 4) {
      data[i] = blueFirst[i + 2];
      data[i + 1] = blueFirst[i + 1];
      data[i + 2] = blueFirst[i];
      data[i + 3] = 255;
    }
    return { ready: (context) => context.putImageData(image, x, y) };
  }
}

/** @param {Reader} reader */
async function readPalette(reader) {
  const colours = (await reader.number(1)) + 1;
  return toPixels(await reader.bytes(3 * colours));
}

/** Reads one of Tight's compact lengths, and then so many bytes. @param {Reader} reader */
async function readSized(reader) {
  let length = 0;
  for (let shift = 0; ; shift += 7) {
    const byte = await reader.number(1);
    if (byte < 128 || shift === 14) return reader.bytes(length | (byte << shift));
    length |= (byte & 127) << shift;
  }
}

/**
 * Reverses Tight's gradient filter, which QEMU's server uses. Each byte is the difference from what its three earlier
 * neighbours predict.
 * @param {Uint8Array} rgb
 * @param {number} rowBytes
 */
function undoGradient(rgb, rowBytes) {
  for (let i = 0; i < rgb.length; i++) {
    const hasLeft = i % rowBytes >= 3;
    const hasAbove = i >= rowBytes;
    const left = hasLeft ? rgb[i - 3] : 0;
    const above = hasAbove ? rgb[i - rowBytes] : 0;
    const corner = hasLeft && hasAbove ? rgb[i - rowBytes - 3] : 0;
    rgb[i] += Math.max(0, Math.min(255, left + above - corner));
  }
}

/** Turns three bytes a pixel into the opaque pixels of an `ImageData`. @param {Uint8Array} rgb */
function toPixels(rgb) {
  const pixels = new Uint32Array(rgb.length / 3);
  for (let i = 0, from = 0; i < pixels.length; i++, from += 3) {
    pixels[i] = rgb[from] | (rgb[from + 1] << 8) | (rgb[from + 2] << 16) | 0xff000000;
  }
  return pixels;
}

/**
 * Turns indices into colours. With two colours an index is one bit, and each row fills whole bytes.
 * @param {Uint32Array} palette
 * @param {Uint8Array} data
 * @param {number} width
 * @param {number} height
 */
function lookUp(palette, data, width, height) {
  const pixels = new Uint32Array(width * height);
  const isMono = palette.length === 2;
  for (let y = 0, i = 0; y < height; y++) {
    const row = y * Math.ceil(width / 8);
    for (let x = 0; x < width; x++, i++) {
      pixels[i] = palette[isMono ? (data[row + (x >> 3)] >> (7 - (x & 7))) & 1 : data[i]];
    }
  }
  return pixels;
}

/**
 * A drawing that frees its image once it has been drawn.
 * @param {ImageBitmap | VideoFrame} image
 * @param {number} x
 * @param {number} y
 * @returns {Drawing}
 */
function drawOnce(image, x, y) {
  return (context) => {
    context.drawImage(image, x, y);
    image.close();
  };
}

export class H264 {
  /** One for each stripe of the video, by its corner. @type {Map<string, Stripe>} */
  #stripes = new Map();
  /** False once a decoder has failed, so that the next connection does without. */
  static #works = true;

  static async isAvailable() {
    if (!H264.#works || !("VideoDecoder" in window)) return false;
    return Boolean((await VideoDecoder.isConfigSupported(H264.#config)).supported);
  }

  // Hardware decoders may hold frames back, and an update cannot be drawn without its own.
  /** @type {VideoDecoderConfig} */
  static #config = { codec: "avc1.42e034", optimizeForLatency: true, hardwareAcceleration: "prefer-software" };

  /** @param {Reader} reader @param {Rect} rect @returns {Promise<Decoded>} */
  async decode(reader, { x, y }) {
    const length = await reader.number(4);
    const flags = await reader.number(4);
    const data = await reader.bytes(length);
    if (flags & RESET_ALL_DECODERS) this.close();
    const known = this.#stripes.get(`${x},${y}`);
    if (flags & RESET_DECODER) known?.close();
    const stripe = known && !(flags & RESET_DECODER) ? known : new Stripe(H264.#config);
    this.#stripes.set(`${x},${y}`, stripe);
    const frame = stripe.decode(data);
    frame.catch(() => (H264.#works = false));
    return { ready: frame.then((picture) => drawOnce(picture, x, y)), codec: "H.264" };
  }

  close() {
    for (const stripe of this.#stripes.values()) stripe.close();
    this.#stripes.clear();
  }
}

/** One H.264 stream, which begins with a key frame. */
class Stripe {
  #decoder = new VideoDecoder({
    output: (frame) => this.#waiting?.resolve(frame),
    error: (error) => this.#waiting?.reject(error),
  });
  /** @type {{resolve: (frame: VideoFrame) => void, reject: (error: Error) => void} | null} */
  #waiting = null;
  #frames = 0;

  /** @param {VideoDecoderConfig} config */
  constructor(config) {
    this.#decoder.configure(config);
  }

  /** @param {Uint8Array} data @returns {Promise<VideoFrame>} */
  decode(data) {
    return new Promise((resolve, reject) => {
      this.#waiting = { resolve, reject };
      setTimeout(reject, 5000, new Error("the H.264 decoder is stuck"));
      const type = this.#frames === 0 ? "key" : "delta";
      this.#decoder.decode(new EncodedVideoChunk({ type, timestamp: this.#frames++, data }));
    });
  }

  close() {
    if (this.#decoder.state === "configured") this.#decoder.close();
  }
}
