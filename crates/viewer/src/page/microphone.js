// The user's microphone. It is opened only at their click, and is sent only while a program in the guest records.

import { element, sentence } from "./dom.js";
import { dismiss, notify } from "./notices.js";
import { openSocket } from "./server.js";
import { session } from "./session.js";

/** Sound is dropped while so many bytes, a third of a second, wait for the link. */
const MAX_UNSENT_BYTES = 32_000;

const button = element("microphone");
/** Aborting it closes the microphone. It is null while that is off. @type {AbortController | null} */
let opened = null;
/** @type {WebSocket | null} */
let socket = null;
let hasOffered = false;

async function turnOn() {
  if (opened) return;
  const own = new AbortController();
  opened = own;
  dismiss("microphone");
  show();
  try {
    await open(own.signal);
  } catch (error) {
    const isRefused = error instanceof DOMException && error.name === "NotAllowedError";
    if (opened === own) turnOff(isRefused ? "the browser does not let this page use it" : error);
  }
}

/** @param {AbortSignal} signal */
async function open(signal) {
  if (!navigator.mediaDevices) throw new Error("browsers give a microphone only to pages that come over HTTPS");
  /** @param {() => unknown} close */
  const closeAtAbort = (close) => (signal.aborted ? close() : signal.addEventListener("abort", close));
  const context = new AudioContext();
  closeAtAbort(() => context.close());
  const stream = await navigator.mediaDevices.getUserMedia({ audio: { channelCount: 1, echoCancellation: true } });
  for (const track of stream.getTracks()) {
    closeAtAbort(() => track.stop());
    track.onended = () => turnOff("it has been unplugged, or the browser has withdrawn it");
  }
  await context.audioWorklet.addModule("voice.js");
  signal.throwIfAborted();
  const packer = new AudioWorkletNode(context, "voice", {
    numberOfOutputs: 0,
    channelCount: 1,
    channelCountMode: "explicit",
  });
  packer.port.onmessage = ({ data }) => signal.aborted || send(data);
  context.createMediaStreamSource(stream).connect(packer);
}

/** @param {unknown} [problem] why, unless the user has asked for it */
function turnOff(problem) {
  opened?.abort();
  opened = null;
  disconnect();
  if (problem) notify("microphone", `Your microphone is off. ${sentence(problem)}`, { isProblem: true, seconds: 10 });
  show();
}

/** @param {Int16Array<ArrayBuffer>} samples */
function send(samples) {
  if (!session.isOpen) return;
  if (!socket) connect();
  const hasRoom = socket?.readyState === WebSocket.OPEN && socket.bufferedAmount < MAX_UNSENT_BYTES;
  if (hasRoom && session.about?.isRecording) socket?.send(samples);
}

function connect() {
  const own = openSocket("microphone");
  socket = own;
  own.onopen = show;
  own.onclose = () => socket === own && turnOff("another page has taken its place, or its connection has ended");
}

function disconnect() {
  socket?.close();
  socket = null;
}

function show() {
  const { hasMicrophone = false, isRecording = false } = session.about ?? {};
  Object.assign(button, { hidden: !hasMicrophone, ariaPressed: String(opened !== null) });
  document.body.classList.toggle("heard", isRecording && socket?.readyState === WebSocket.OPEN);
  if (hasMicrophone && isRecording && !opened && !hasOffered) {
    notify("microphone", "A program in the guest is recording. It gets silence, since your microphone is off.", {
      action: ["Turn it on", turnOn],
      seconds: 20,
    });
  }
  // Once is enough, so that a guest cannot pester its user.
  hasOffered ||= isRecording;
}

button.onclick = () => (opened ? turnOff() : turnOn());
session.on("about", ({ hasMicrophone }) => (hasMicrophone ? show() : turnOff()));
// What answers after a lost link may be another VM, for which the user has not agreed.
session.on("close", () => turnOff(opened && "the link was lost"));
