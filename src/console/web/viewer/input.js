// The keyboard and pointer events of a canvas, sent to the guest.

import { SCANCODES } from "./scancodes.js";

/** In relative mode, a position is this plus the motion. */
const NO_MOTION = 0x7fff;
/** The scrolling, in pixels, that makes one click of a wheel. */
const WHEEL_STEP = 50;
const IS_MAC = navigator.userAgent.includes("Mac OS");

export class Controls {
  /** @type {import("./rfb.js").Connection | null} */
  connection = null;
  #canvas;
  /** @type {Set<string>} */
  #held = new Set();
  #buttons = 0;
  #position = [0, 0];
  #scrolled = [0, 0];
  /** When a lock key was last pressed; the guest's lights take a moment to follow. */
  #locksChanged = -Infinity;

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.#canvas = canvas;
    canvas.onkeydown = canvas.onkeyup = (event) => this.#onKey(event);
    canvas.onpointermove = canvas.onpointerup = canvas.onpointercancel = (event) => this.#onPointer(event);
    canvas.onpointerdown = (event) => {
      canvas.focus({ preventScroll: true });
      if (!this.#isCaptured) canvas.setPointerCapture(event.pointerId);
      this.#onPointer(event);
    };
    canvas.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    canvas.oncontextmenu = canvas.onmouseup = (event) => event.preventDefault();
    // The releases would go to another window.
    canvas.onblur = () => this.#releaseAll();
    document.addEventListener("pointerlockchange", () => this.connection?.setRelative(this.#isCaptured));
  }

  /** Presses keys in order, and releases them in reverse. @param {string[]} codes */
  chord(...codes) {
    for (const code of codes) this.#key(code, true);
    for (const code of codes.reverse()) this.#key(code, false);
  }

  get #isCaptured() {
    return document.pointerLockElement === this.#canvas;
  }

  /** @param {string} code @param {boolean} down */
  #key(code, down) {
    if (down) this.#held.add(code);
    else this.#held.delete(code);
    if (code.endsWith("Lock")) this.#locksChanged = performance.now();
    this.connection?.key(SCANCODES.get(code) ?? 0, 0, down);
  }

  #releaseAll() {
    for (const code of this.#held) this.#key(code, false);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    event.preventDefault();
    const down = event.type === "keydown";
    if (!SCANCODES.has(event.code)) {
      // An on-screen keyboard says only which character it means.
      const point = [...event.key].length === 1 ? event.key.codePointAt(0) : undefined;
      if (point) this.connection?.key(0, point < 256 ? point : 0x1000000 + point, down);
    } else if (IS_MAC && event.code === "CapsLock") {
      // macOS reports the lock's state, not the key's.
      this.chord("CapsLock");
    } else if (!event.repeat) {
      if (down && !event.code.endsWith("Lock")) this.#matchLocks(event);
      // Windows sends AltGr as left Control and right Alt.
      if (down && event.key === "AltGraph") this.#key("ControlLeft", false);
      this.#key(event.code, down);
      // macOS sends no release for keys that were pressed with Command.
      if (IS_MAC && !down && event.key === "Meta") this.#releaseAll();
    }
  }

  /** Brings the guest's locks in line with this keyboard's. @param {KeyboardEvent} event */
  #matchLocks(event) {
    if (!this.connection || performance.now() - this.#locksChanged < 2000) return;
    const { capsLock, numLock } = this.connection;
    if (event.getModifierState("CapsLock") !== capsLock) this.chord("CapsLock");
    if (event.code.startsWith("Numpad") && (IS_MAC || event.getModifierState("NumLock")) !== numLock) this.chord("NumLock");
  }

  /** @param {PointerEvent} event */
  #onPointer(event) {
    // The DOM counts left, right, middle, back; RFB left, middle, right, and back last.
    const { buttons } = event;
    this.#buttons = (buttons & 1) | ((buttons & 4) >> 1) | ((buttons & 2) << 1) | ((buttons & 8) << 4);
    if (this.#isCaptured) {
      this.#position = [NO_MOTION, NO_MOTION];
      this.connection?.pointer(NO_MOTION + event.movementX, NO_MOTION + event.movementY, this.#buttons);
    } else {
      this.#locate(event);
      this.#send(this.#buttons);
    }
  }

  /** @param {MouseEvent} event */
  #locate({ clientX, clientY }) {
    const box = this.#canvas.getBoundingClientRect();
    const scale = (/** @type {number} */ share, /** @type {number} */ pixels) =>
      Math.max(0, Math.min(pixels - 1, Math.floor(share * pixels + 1e-6)));
    this.#position = [
      scale((clientX - box.left) / box.width, this.#canvas.width),
      scale((clientY - box.top) / box.height, this.#canvas.height),
    ];
  }

  /** @param {WheelEvent} event */
  #onWheel(event) {
    event.preventDefault();
    if (this.#isCaptured) this.#position = [NO_MOTION, NO_MOTION];
    else this.#locate(event);
    [event.deltaY, event.deltaX].forEach((delta, axis) => {
      this.#scrolled[axis] += event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? delta : delta * WHEEL_STEP;
      if (Math.abs(this.#scrolled[axis]) < WHEEL_STEP) return;
      this.#send(this.#buttons | (8 << (axis * 2 + Number(this.#scrolled[axis] > 0))));
      this.#send(this.#buttons);
      this.#scrolled[axis] = 0;
    });
  }

  /** @param {number} buttons */
  #send(buttons) {
    this.connection?.pointer(this.#position[0], this.#position[1], buttons);
  }
}
