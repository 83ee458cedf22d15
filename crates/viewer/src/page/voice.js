// An audio worklet, which turns the microphone's sound into packets of 16-bit samples at the guest's rate.

const GUEST_RATE = 48_000;
/** 20 ms. */
const PACKET_SAMPLES = 960;
/** The 16-bit sample that stands for an amplitude of 1. */
const FULL_SCALE = 32767;

/**
 * What a worklet has in place of a window.
 * @type {{
 *   sampleRate: number,
 *   AudioWorkletProcessor: new () => {port: MessagePort},
 *   registerProcessor: (name: string, processor: unknown) => void,
 * }}
 */
const scope = /** @type {never} */ (globalThis);

class Packer extends scope.AudioWorkletProcessor {
  #packet = new Int16Array(PACKET_SAMPLES);
  #length = 0;
  #previous = 0;
  /** Where the guest's next sample lies, from 0 at the microphone's previous sample to 1 at its next. */
  #phase = 0;

  /** Firefox gives a microphone only to a context of its own rate, so that is converted here. @param {Float32Array[][]} inputs */
  process([[samples = new Float32Array()]]) {
    for (const next of samples) {
      for (; this.#phase < 1; this.#phase += scope.sampleRate / GUEST_RATE)
        this.#add(this.#previous + (next - this.#previous) * this.#phase);
      this.#phase -= 1;
      this.#previous = next;
    }
    return true;
  }

  /** @param {number} amplitude */
  #add(amplitude) {
    this.#packet[this.#length] = Math.round(Math.max(-1, Math.min(1, amplitude)) * FULL_SCALE);
    this.#length = (this.#length + 1) % PACKET_SAMPLES;
    if (this.#length === 0) this.port.postMessage(this.#packet);
  }
}

scope.registerProcessor("voice", Packer);
