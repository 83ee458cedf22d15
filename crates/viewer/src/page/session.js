// The WebSocket for input and for the VM's events. `message.rs` describes its messages.

import { listedName, openSocket } from "./server.js";

/**
 * @typedef {{
 *   name: string, renderer: string, heads: number, places: ([number, number] | null)[], isStale: boolean,
 *   viewOnly: boolean, hasKeyboard: boolean, hasMouse: boolean, servesAgent: boolean, hasAgent: boolean,
 *   toGuest: boolean, fromGuest: boolean, hasSound: boolean, hasOpus: boolean, canResize: boolean, hasPower: boolean,
 *   canReset: boolean, takesCharacters: boolean, takesRepeats: boolean, hasPen: boolean, hasTouchscreen: boolean,
 *   hasGamepad: boolean, hasMicrophone: boolean, isRecording: boolean, hasDownloads: boolean,
 * }} About
 *
 * @typedef {{head: number, across: number, down: number}} Spot
 * @typedef {{spot: Spot, pressure: number, tilt: number[], isEraser: boolean, buttons: boolean[]}} PenPose
 * @typedef {{id: number, spot: Spot}} Finger
 *
 * @typedef {{kind: "key", scancode: number, down: boolean, character?: string}
 *   | {kind: "text", text: string}
 *   | {kind: "point", head: number, x: number, y: number, buttons: number}
 *   | {kind: "slide", x: number, y: number, buttons: number}
 *   | {kind: "pen", pose: PenPose | null}
 *   | {kind: "touch", fingers: (Finger | null)[]}
 *   | {kind: "gamepad", buttons: number[], axes: number[]}
 *   | {kind: "type", id: number, text: string}
 *   | {kind: "stopTyping"}
 *   | {kind: "recall", id: number}
 *   | {kind: "power", action: string}} Request
 *
 * @typedef {{
 *   layout: {name: string, characters: string | null},
 *   about: About,
 *   beat: {milliseconds: number | null},
 *   preview: {head: number, serial: number, patches: {x: number, y: number, png: string}[]},
 *   copied: {types: ("text" | "png")[]},
 *   pasted: {},
 *   typing: {count: number},
 *   typed: {count: number | null, problem: string | null},
 *   powered: {problem: string | null},
 *   failed: {problem: string, isFinal: boolean},
 *   stopped: {},
 *   open: void, close: void, tick: void,
 * }} Events
 */

/** The milliseconds between two `tick` events. */
export const TICK = 250;
/**
 * After this much silence the link counts as dead. The time is longer than the server's `PAGE_SILENCE`, so that the
 * server has stopped taking our input by then.
 */
export const DEAD_AFTER = 4000 + TICK;
const OPEN_TIMEOUT = 15_000;
const REFUSED = "the WebSocket was refused; too many pages are open, or a proxy drops the header Upgrade";

/** The machine has refused the connection. The page must not try again unless the user asks. */
export class RefusedError extends Error {}

/** The backend has said that it is exiting. */
export class StoppedError extends Error {}

const events = new EventTarget();
let abortController = new AbortController();
/** @type {WebSocket | null} */
let socket = null;

export const session = {
  isOpen: false,
  /** The last known description of the machine. @type {About | null} */
  about: null,
  /**
   * The guest's keyboard layout, with the characters that it can type.
   * @type {{name: string, characters: {has: (character: string) => boolean}}}
   */
  layout: { name: "", characters: new Set() },
  /** Milliseconds since the last message. They are counted in ticks, so a busy page does not take its link for dead. */
  silence: 0,

  /** Aborted, with the reason, when the present connection ends. */
  get signal() {
    return abortController.signal;
  },

  /**
   * @template {keyof Events} K
   * @param {K} kind
   * @param {(detail: Events[K]) => void} listener
   * @param {AddEventListenerOptions} [options]
   */
  on(kind, listener, options) {
    events.addEventListener(kind, (event) => listener(/** @type {CustomEvent} */ (event).detail), options);
  },

  /**
   * Waits for the next event of a kind, or gives null if the connection ends.
   * @template {keyof Events} K
   * @param {K} kind
   * @returns {Promise<Events[K] | null>}
   */
  next(kind) {
    const { signal } = abortController;
    return new Promise((resolve) => {
      if (signal.aborted) resolve(null);
      signal.addEventListener("abort", () => resolve(null));
      this.on(kind, resolve, { once: true, signal });
    });
  },

  /**
   * Sends a request, or drops it if there is no connection. Nothing is queued for a later connection.
   * @param {Request} request
   */
  send(request) {
    if (this.isOpen) socket?.send(JSON.stringify(request));
  },

  /** Ends the present connection. @param {unknown} reason */
  end: (reason) => abortController.abort(reason),

  /** Runs one connection until it ends, and then throws the reason. */
  async run() {
    abortController = new AbortController();
    socket = openSocket("session");
    socket.onmessage = ({ data }) => receive(JSON.parse(data));
    socket.onclose = () => this.end(new Error(this.isOpen ? "the connection has closed" : REFUSED));
    this.silence = 0;
    const ticks = setInterval(tick, TICK);
    // On a dead link, a browser takes up to a minute to say that it has closed the socket.
    await new Promise((resolve) => this.signal.addEventListener("abort", resolve));
    clearInterval(ticks);
    socket.onmessage = null;
    socket.onclose = null;
    socket.close();
    this.isOpen = false;
    emit("close");
    throw this.signal.reason;
  },
};

/** @param {string} kind @param {unknown} [detail] */
const emit = (kind, detail) => events.dispatchEvent(new CustomEvent(kind, { detail }));

/** @param {{[K in keyof Events]: {kind: K} & Events[K]}[keyof Events]} message */
function receive(message) {
  session.silence = 0;
  if (message.kind === "layout") {
    const characters = message.characters === null ? { has: () => true } : new Set(message.characters);
    session.layout = { name: message.name, characters };
  }
  if (message.kind === "about") {
    message.name = listedName || message.name;
    session.about = message;
  }
  if (message.kind === "failed") {
    session.end(message.isFinal ? new RefusedError(message.problem) : new Error(message.problem));
  }
  if (message.kind === "stopped") session.end(new StoppedError());
  const isOpening = message.kind === "about" && !session.isOpen;
  session.isOpen ||= isOpening;
  emit(message.kind, message);
  if (isOpening) emit("open");
}

function tick() {
  session.silence += TICK;
  const timeout = session.isOpen ? DEAD_AFTER : OPEN_TIMEOUT;
  if (session.silence > timeout) session.end(new Error("nothing comes over the link"));
  else emit("tick");
}
