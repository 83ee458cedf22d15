// The guest's sound, on a WebSocket of its own, and the button that mutes it.

import { element, sentence } from "./dom.js";
import { dismiss, notify } from "./notices.js";
import { openSocket, request } from "./server.js";
import { session } from "./session.js";
import { preference } from "./stored.js";

const RATE = 48_000;
/** How much is gathered before playing, in samples, to ride out a late packet. */
const LEAD = 0.05 * RATE;
/** Sound that would play later than this is dropped, so that a hiccup leaves no lasting delay. */
const MAX_DELAY = 0.3 * RATE;
const OPUS = { codec: "opus", sampleRate: RATE, numberOfChannels: 2 };

const button = element("sound");
const choice = preference("muted");
/** A head's own window starts muted, since it would play everything a second time. */
let isMuted = (choice.value ?? String(window.opener !== null && window.name !== "")) === "true";
/** @type {AudioContext | null} */
let context = null;
/** @type {WebSocket | null} */
let socket = null;
/** The sample at which what is queued ends. */
let queuedUntil = 0;
let hasAskedForClick = false;

const isWanted = () => session.isOpen && Boolean(session.about?.hasSound) && !isMuted;

async function start() {
  // WebCodecs is there only over HTTPS and on localhost.
  const isOpus =
    session.about?.hasOpus && "AudioDecoder" in window && (await AudioDecoder.isConfigSupported(OPUS)).supported;
  if (!isWanted() || socket) return;
  context ??= new AudioContext({ sampleRate: RATE });
  context.resume();
  const ownSocket = (socket = openSocket("sound", { opus: String(Boolean(isOpus)) }));
  const decoder = isOpus ? new AudioDecoder({ output: playDecoded, error: () => ownSocket.close() }) : null;
  decoder?.configure(OPUS);
  ownSocket.onmessage = ({ data }) => {
    if (decoder) decoder.decode(new EncodedAudioChunk({ type: "key", timestamp: 0, data }));
    else playPlain(new Int16Array(data));
  };
  ownSocket.onclose = () => {
    if (decoder?.state === "configured") decoder.close();
    if (socket !== ownSocket) return;
    socket = null;
    // The request finds out whether the token still holds.
    setTimeout(() => request("POST", "about", { signal: session.signal }).then(start).catch(complain), 1000);
  };
}

/** @param {unknown} error */
function complain(error) {
  if (isWanted()) notify("sound", `There is no sound. ${sentence(error)}`, { isProblem: true, seconds: 10 });
}

function startOrStop() {
  Object.assign(button, { hidden: !session.about?.hasSound, ariaPressed: String(isMuted) });
  if (isWanted()) return start().catch(complain);
  socket?.close();
  socket = null;
}

/** @param {AudioData} data */
function playDecoded(data) {
  play(data.numberOfFrames, (samples, planeIndex) => data.copyTo(samples, { planeIndex, format: "f32-planar" }));
  data.close();
}

/** @param {Int16Array} pairs */
function playPlain(pairs) {
  play(pairs.length / 2, (samples, channel) =>
    samples.forEach((_, i) => (samples[i] = pairs[2 * i + channel] / 32768)),
  );
}

/**
 * Queues `length` samples of each channel, which `fill` writes.
 * @param {number} length
 * @param {(samples: Float32Array<ArrayBuffer>, channel: number) => void} fill
 */
function play(length, fill) {
  if (context?.state !== "running") {
    if (!hasAskedForClick && !navigator.userActivation.hasBeenActive)
      notify("sound", "The guest is playing sound. Click or press a key to hear it.");
    hasAskedForClick = true;
    return;
  }
  const now = Math.ceil(context.currentTime * RATE);
  if (queuedUntil < now) queuedUntil = now + LEAD;
  if (queuedUntil > now + MAX_DELAY) return;
  const buffer = new AudioBuffer({ length, numberOfChannels: 2, sampleRate: RATE });
  for (const channel of [0, 1]) fill(buffer.getChannelData(channel), channel);
  const source = new AudioBufferSourceNode(context, { buffer });
  source.connect(context.destination);
  source.start(queuedUntil / RATE);
  queuedUntil += length;
}

button.onclick = () => {
  isMuted = !isMuted;
  choice.value = String(isMuted);
  startOrStop();
};
session.on("open", startOrStop);
session.on("close", startOrStop);
// Browsers play nothing until the user has touched the page.
for (const gesture of ["pointerup", "keydown"]) {
  addEventListener(gesture, () => context?.state === "suspended" && context.resume().then(() => dismiss("sound")), {
    capture: true,
  });
}
