// The guest's sound, on a WebSocket of its own.

const RATE = 48_000;
/** How much is gathered before playing, in samples, to ride out a late packet. */
const LEAD = 0.05 * RATE;
/** Sound that would play later than this is dropped, so that a hiccup leaves no lasting delay. */
const MOST_DELAY = 0.3 * RATE;
const OPUS = { codec: "opus", sampleRate: RATE, numberOfChannels: 2 };

export class Speaker {
  /** @type {AudioContext | null} */
  #context = null;
  /** @type {WebSocket | null} */
  #socket = null;
  /** The sample at which what is queued ends. */
  #end = 0;
  #isWanted = false;

  constructor() {
    // Browsers play nothing until the user has touched the page.
    for (const gesture of ["pointerup", "keydown"]) {
      addEventListener(gesture, () => this.#isWanted && this.#context?.resume(), { capture: true });
    }
  }

  /** @param {URL} url @param {boolean} serverHasOpus */
  async start(url, serverHasOpus) {
    this.#isWanted = true;
    // WebCodecs is there only over HTTPS and on localhost.
    const isOpus = serverHasOpus && "AudioDecoder" in window && (await AudioDecoder.isConfigSupported(OPUS)).supported;
    if (!this.#isWanted || this.#socket) return;
    this.#context ??= new AudioContext({ sampleRate: RATE });
    this.#context.resume();
    const decoder = isOpus ? new AudioDecoder({ output: (data) => this.#playDecoded(data), error: () => socket.close() }) : null;
    decoder?.configure(OPUS);
    url.searchParams.set("opus", String(Boolean(decoder)));
    const socket = (this.#socket = new WebSocket(url));
    socket.binaryType = "arraybuffer";
    socket.onmessage = ({ data }) => {
      if (decoder) decoder.decode(new EncodedAudioChunk({ type: "key", timestamp: 0, data }));
      else this.#playPlain(new Int16Array(data));
    };
    socket.onclose = () => {
      if (decoder?.state === "configured") decoder.close();
      if (this.#socket !== socket) return;
      this.#socket = null;
      setTimeout(() => this.#isWanted && this.start(url, serverHasOpus), 1000);
    };
  }

  stop() {
    this.#isWanted = false;
    this.#socket?.close();
    this.#socket = null;
  }

  /** @param {AudioData} data */
  #playDecoded(data) {
    this.#play(data.numberOfFrames, (samples, planeIndex) => data.copyTo(samples, { planeIndex, format: "f32-planar" }));
    data.close();
  }

  /** @param {Int16Array} pairs */
  #playPlain(pairs) {
    this.#play(pairs.length / 2, (samples, channel) => samples.forEach((_, i) => (samples[i] = pairs[2 * i + channel] / 32768)));
  }

  /** @param {number} length @param {(samples: Float32Array<ArrayBuffer>, channel: number) => void} fill */
  #play(length, fill) {
    const context = this.#context;
    if (context?.state !== "running") return;
    const now = Math.ceil(context.currentTime * RATE);
    if (this.#end < now) this.#end = now + LEAD;
    if (this.#end > now + MOST_DELAY) return;
    const buffer = new AudioBuffer({ length, numberOfChannels: 2, sampleRate: RATE });
    for (const channel of [0, 1]) fill(buffer.getChannelData(channel), channel);
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(context.destination);
    source.start(this.#end / RATE);
    this.#end += length;
  }
}
