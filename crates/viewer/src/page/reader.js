// Reads exact amounts from bytes that arrive in chunks of any size.

export class Reader {
  /** @type {Uint8Array<ArrayBuffer>} */
  #chunk = new Uint8Array(0);
  #source;

  /** @param {ReadableStream<Uint8Array<ArrayBuffer>>} stream */
  constructor(stream) {
    this.#source = stream.getReader();
  }

  /** Reads exactly `length` bytes. Throws if the stream ends first. @param {number} length */
  async bytes(length) {
    if (length <= this.#chunk.length) return this.#take(length);
    const bytes = new Uint8Array(length);
    for (let filled = 0; filled < length;) {
      if (this.#chunk.length === 0) {
        const { value } = await this.#source.read();
        if (!value) throw new Error("the connection has closed");
        this.#chunk = value;
      }
      const part = this.#take(Math.min(length - filled, this.#chunk.length));
      bytes.set(part, filled);
      filled += part.length;
    }
    return bytes;
  }

  /** Reads a big-endian unsigned number of `length` bytes. @param {number} length */
  async number(length) {
    return (await this.bytes(length)).reduce((value, byte) => value * 256 + byte, 0);
  }

  /** Reads a 32-bit length, and then so many bytes of UTF-8. */
  async text() {
    return new TextDecoder().decode(await this.bytes(await this.number(4)));
  }

  /** @param {number} length */
  #take(length) {
    const front = this.#chunk.subarray(0, length);
    this.#chunk = this.#chunk.subarray(length);
    return front;
  }
}
