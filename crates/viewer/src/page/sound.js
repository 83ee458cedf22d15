// The guest's sound, on a WebSocket of its own, and the button that mutes it.

import { element, sentence } from "./dom.js";
import { dismiss, notify } from "./notices.js";
import { openSocket, request } from "./server.js";
import { session } from "./session.js";
import { preference } from "./stored.js";

const SAMPLE_RATE = 48_000;
/** The 16-bit sample that stands for an amplitude of 1. */
const PCM_FULL_SCALE = 32768;
/** The milliseconds before a closed socket is opened again. */
const RECONNECT_DELAY = 1000;
/** How many samples are buffered before playing, to ride out a late packet. */
const PREBUFFER = 0.05 * SAMPLE_RATE;
/** Sound that would play more samples from now than this is dropped, so that a hiccup leaves no lasting delay. */
const MAX_DELAY = 0.3 * SAMPLE_RATE;
const OPUS = { codec: "opus", sampleRate: SAMPLE_RATE, numberOfChannels: 2 };

const button = element("sound");
const mutedPreference = preference("muted");
const isHeadWindow = window.opener !== null && window.name !== "";
/** A head's own window starts muted, since it would play everything a second time. */
let isMuted = (mutedPreference.value ?? String(isHeadWindow)) === "true";
/** @type {AudioContext | null} */
let context = null;
/** @type {WebSocket | null} */
let socket = null;
/** When the queued sound ends, in samples of the context's clock. */
let queuedUntil = 0;
let hasAskedForClick = false;

const isWanted = () => session.isOpen && Boolean(session.about?.hasSound) && !isMuted;

async function start() {
  // WebCodecs is there only over HTTPS and on localhost.
  const isOpus =
    session.about?.hasOpus && "AudioDecoder" in window && (await AudioDecoder.isConfigSupported(OPUS)).supported;
  if (!isWanted() || socket) return;
  context ??= new AudioContext({ sampleRate: SAMPLE_RATE });
  context.resume();
  const ownSocket = openSocket("sound", { opus: String(Boolean(isOpus)) });
  socket = ownSocket;
  const decoder = isOpus ? new AudioDecoder({ output: playDecoded, error: () => ownSocket.close() }) : null;
  decoder?.configure(OPUS);
  ownSocket.onmessage = ({ data }) => {
    if (decoder) decoder.decode(new EncodedAudioChunk({ type: "key", timestamp: 0, data }));
    else playPcm(new Int16Array(data));
  };
  ownSocket.onclose = () => {
    if (decoder?.state === "configured") decoder.close();
    if (socket !== ownSocket) return;
    socket = null;
    setTimeout(restart, RECONNECT_DELAY);
  };
}

/** Starts the sound again, after a request that finds out whether the token still holds. */
function restart() {
  request("POST", "about", { signal: session.signal }).then(start).catch(showError);
}

/** @param {unknown} error */
function showError(error) {
  if (isWanted()) notify("sound", `There is no sound. ${sentence(error)}`, { isProblem: true, seconds: 10 });
}

function startOrStop() {
  Object.assign(button, { hidden: !session.about?.hasSound, ariaPressed: String(isMuted) });
  if (isWanted()) return start().catch(showError);
  socket?.close();
  socket = null;
}

/** @param {AudioData} data */
function playDecoded(data) {
  play(data.numberOfFrames, (samples, planeIndex) => data.copyTo(samples, { planeIndex, format: "f32-planar" }));
  data.close();
}

/** Plays uncompressed samples, in which left and right alternate. @param {Int16Array} pairs */
function playPcm(pairs) {
  play(pairs.length / 2, (samples, channel) =>
    samples.forEach((_, i) => (samples[i] = pairs[2 * i + channel] / PCM_FULL_SCALE)),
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
  const now = Math.ceil(context.currentTime * SAMPLE_RATE);
  if (queuedUntil < now) queuedUntil = now + PREBUFFER;
  if (queuedUntil > now + MAX_DELAY) return;
  const buffer = new AudioBuffer({ length, numberOfChannels: 2, sampleRate: SAMPLE_RATE });
  for (const channel of [0, 1]) fill(buffer.getChannelData(channel), channel);
  const source = new AudioBufferSourceNode(context, { buffer });
  source.connect(context.destination);
  source.start(queuedUntil / SAMPLE_RATE);
  queuedUntil += length;
}

button.onclick = () => {
  isMuted = !isMuted;
  mutedPreference.value = String(isMuted);
  startOrStop();
};
session.on("open", startOrStop);
session.on("close", startOrStop);
/** Browsers play nothing until the user has clicked or pressed a key on the page. */
function resumeAudio() {
  if (context?.state === "suspended") context.resume().then(() => dismiss("sound"));
}
for (const gesture of ["pointerup", "keydown"]) addEventListener(gesture, resumeAudio, { capture: true });
