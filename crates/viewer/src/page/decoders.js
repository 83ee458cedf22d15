// Tight, zlib and H.264 rectangles. Each decoder reads one rectangle and returns a function that draws it, so that a
// whole update is decoded in parallel and then appears at once.

import { Reader } from "./reader.js";

// The upper four bits of Tight's compression-control byte. Any value below these two is BasicCompression, whose bits
// say whether a filter-id follows, and which zlib stream is used.
const FILL_COMPRESSION = 8;
const JPEG_COMPRESSION = 9;
const READ_FILTER_ID = 0b100;
const STREAM_MASK = 0b011;
// Tight's filters.
const COPY_FILTER = 0;
const PALETTE_FILTER = 1;
const GRADIENT_FILTER = 2;
/** Tight sends shorter data uncompressed, and without a length. */
const MIN_COMPRESSED_BYTES = 12;
// The flags of an H.264 rectangle.
const RESET_CONTEXT = 1;
const RESET_ALL_CONTEXTS = 2;
/** H.264's Constrained Baseline profile at level 5.2, as WebCodecs names it. */
const H264_CODEC = "avc1.42e034";
/** An H.264 decoder that takes more milliseconds than this for a frame counts as stuck. */
const DECODE_TIMEOUT = 5000;
/** The alpha of an opaque `ImageData` pixel that is written as one little-endian number. */
const OPAQUE = 0xff000000;

/** @typedef {{x: number, y: number, width: number, height: number}} Rect */
/** @typedef {(context: CanvasRenderingContext2D) => void} Drawing */
/** @typedef {{ready: Drawing | Promise<Drawing>, codec?: string}} Decoded */

/** One of a connection's zlib streams. */
class Inflater {
  #stream = new DecompressionStream("deflate");
  #input = this.#stream.writable.getWriter();
  #output = new Reader(this.#stream.readable);

  /** @param {Uint8Array<ArrayBuffer>} compressed @param {number} length */
  inflate(compressed, length) {
    // A failed write also ends the output stream, so the read below reports the error.
    this.#input.write(compressed).catch(() => {});
    return this.#output.bytes(length);
  }
}

export class Tight {
  #streams = [0, 1, 2, 3].map(() => new Inflater());

  /** @param {Reader} reader @param {Rect} rect @returns {Promise<Decoded>} */
  async decode(reader, { x, y, width, height }) {
    const control = await reader.number(1);
    const kind = control >> 4;
    // Each of the lower four bits resets one zlib stream.
    this.#streams = this.#streams.map((stream, index) => (control & (1 << index) ? new Inflater() : stream));
    if (kind === FILL_COMPRESSION) {
      const colour = `rgb(${(await reader.bytes(3)).join()})`;
      /** @type {Drawing} */
      const fill = (context) => {
        context.fillStyle = colour;
        context.fillRect(x, y, width, height);
      };
      return { ready: fill };
    }
    if (kind === JPEG_COMPRESSION) {
      const jpeg = new Blob([await readCompactData(reader)], { type: "image/jpeg" });
      return { ready: createImageBitmap(jpeg).then((bitmap) => drawOnce(bitmap, x, y)), codec: "JPEG" };
    }
    const filter = kind & READ_FILTER_ID ? await reader.number(1) : COPY_FILTER;
    const palette = filter === PALETTE_FILTER ? await readPalette(reader) : null;
    const rowBytes = bytesPerRow(width, palette);
    const length = rowBytes * height;
    let data;
    if (length < MIN_COMPRESSED_BYTES) {
      data = await reader.bytes(length);
    } else {
      const compressed = await readCompactData(reader);
      data = await this.#streams[kind & STREAM_MASK].inflate(compressed, length);
    }
    if (filter === GRADIENT_FILTER) undoGradient(data, rowBytes);
    const pixels = palette ? applyPalette(palette, data, width, height) : toPixels(data);
    const image = new ImageData(new Uint8ClampedArray(pixels.buffer), width, height);
    return { ready: (context) => context.putImageData(image, x, y) };
  }
}

/** Decodes the Zlib encoding, in which a gateway sends the pictures of a VNC server without Tight. */
export class Zlib {
  #stream = new Inflater();

  /** @param {Reader} reader @param {Rect} rect @returns {Promise<Decoded>} */
  async decode(reader, { x, y, width, height }) {
    const length = await reader.number(4);
    const compressed = await reader.bytes(length);
    const bgrx = await this.#stream.inflate(compressed, 4 * width * height);
    const image = new ImageData(width, height);
    const { data } = image;
    for (let i = 0; i < data.length; i += 4) {
      data[i] = bgrx[i + 2];
      data[i + 1] = bgrx[i + 1];
      data[i + 2] = bgrx[i];
      data[i + 3] = 255;
    }
    return { ready: (context) => context.putImageData(image, x, y) };
  }
}

/**
 * The length of one row of Tight's data. A pixel takes three bytes without a palette, one bit with a palette of two
 * colours, and one byte with any other.
 * @param {number} width
 * @param {Uint32Array | null} palette
 */
function bytesPerRow(width, palette) {
  if (!palette) return width * 3;
  return palette.length === 2 ? Math.ceil(width / 8) : width;
}

/** @param {Reader} reader */
async function readPalette(reader) {
  const colours = (await reader.number(1)) + 1;
  return toPixels(await reader.bytes(3 * colours));
}

/**
 * Reads one of Tight's compact lengths, and then so many bytes. The length has up to three bytes, the lowest first. The
 * first two hold seven bits each, and their top bit says that another byte follows.
 * @param {Reader} reader
 */
async function readCompactData(reader) {
  let length = 0;
  for (let shift = 0; ; shift += 7) {
    const byte = await reader.number(1);
    const isLast = (byte & 0x80) === 0 || shift === 14;
    if (isLast) return reader.bytes(length | (byte << shift));
    length |= (byte & 0x7f) << shift;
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
    pixels[i] = rgb[from] | (rgb[from + 1] << 8) | (rgb[from + 2] << 16) | OPAQUE;
  }
  return pixels;
}

/**
 * Turns palette indices into colours. With two colours an index is one bit, and each row fills whole bytes.
 * @param {Uint32Array} palette
 * @param {Uint8Array} data
 * @param {number} width
 * @param {number} height
 */
function applyPalette(palette, data, width, height) {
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
  /** The decoder of each stripe of the video, by the stripe's top-left corner. @type {Map<string, Stripe>} */
  #stripes = new Map();
  /** False once a decoder has failed, so that the next connection does not ask for H.264. */
  static #isUsable = true;

  static async isAvailable() {
    if (!H264.#isUsable || !("VideoDecoder" in window)) return false;
    return Boolean((await VideoDecoder.isConfigSupported(H264.#config)).supported);
  }

  // Hardware decoders may hold frames back, and an update cannot be drawn until its frames are out.
  /** @type {VideoDecoderConfig} */
  static #config = { codec: H264_CODEC, optimizeForLatency: true, hardwareAcceleration: "prefer-software" };

  /** @param {Reader} reader @param {Rect} rect @returns {Promise<Decoded>} */
  async decode(reader, { x, y }) {
    const length = await reader.number(4);
    const flags = await reader.number(4);
    const data = await reader.bytes(length);
    if (flags & RESET_ALL_CONTEXTS) this.close();
    const corner = `${x},${y}`;
    let stripe = this.#stripes.get(corner);
    if (flags & RESET_CONTEXT) {
      stripe?.close();
      stripe = undefined;
    }
    stripe ??= new Stripe(H264.#config);
    this.#stripes.set(corner, stripe);
    const frame = stripe.decode(data);
    frame.catch(() => {
      // A frame that was cut off by the end of its connection is no fault of the decoder.
      if (!stripe.isClosed) H264.#isUsable = false;
    });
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
    output: (frame) => this.#pendingFrame?.resolve(frame),
    error: (error) => this.#pendingFrame?.reject(error),
  });
  /** @type {{resolve: (frame: VideoFrame) => void, reject: (error: Error) => void} | null} */
  #pendingFrame = null;
  #frames = 0;
  isClosed = false;

  /** @param {VideoDecoderConfig} config */
  constructor(config) {
    this.#decoder.configure(config);
  }

  /** @param {Uint8Array} data @returns {Promise<VideoFrame>} */
  decode(data) {
    return new Promise((resolve, reject) => {
      this.#pendingFrame = { resolve, reject };
      setTimeout(reject, DECODE_TIMEOUT, new Error("the H.264 decoder is stuck"));
      const type = this.#frames === 0 ? "key" : "delta";
      this.#decoder.decode(new EncodedVideoChunk({ type, timestamp: this.#frames++, data }));
    });
  }

  close() {
    this.isClosed = true;
    if (this.#decoder.state === "configured") this.#decoder.close();
  }
}
