// One head of the VM: its canvas, and the connection that draws on it.

import { copyOf, inside } from "./dom.js";
import { Connection } from "./rfb.js";
import { openSocket } from "./server.js";
import { TICK, session } from "./session.js";

/** After so many milliseconds of silence, a head's connection is pinged. */
const PING_AFTER = 1000;
/**
 * After this much silence, a head's connection counts as dead. That is much longer than for the session, since the
 * answer to a ping may wait behind a large update.
 */
const DEAD_AFTER = 15_000;

export class Head {
  figure = copyOf("monitor");
  canvas = /** @type {HTMLCanvasElement} */ (inside(this.figure, "canvas"));
  isOpen = false;
  /** @type {Connection | null} */
  connection = null;
  /** When bytes last arrived, and so when the picture was last known to be current. @type {Date | null} */
  lastHeardAt = null;
  /** @type {import("./rfb.js").Cursor | null} */
  #cursor = null;
  #cursorDensity = 1;
  #onChange;

  /** @param {number} index @param {() => void} onChange */
  constructor(index, onChange) {
    this.index = index;
    this.name = `Head ${index}`;
    this.#onChange = onChange;
    inside(this.figure, "b").textContent = this.canvas.ariaLabel = this.name;
  }

  get size() {
    return this.canvas.width ? `${this.canvas.width} × ${this.canvas.height}` : "";
  }

  get silence() {
    return this.connection?.silence ?? 0;
  }

  /**
   * Connects and draws until the connection ends. A failure ends the whole session, so that there is one way to
   * reconnect.
   */
  async connect() {
    if (this.connection) return;
    let connection = null;
    try {
      const socket = openSocket("websockify", { head: String(this.index) });
      connection = new Connection(socket, this.canvas, {
        onSize: () => {
          this.isOpen = true;
          inside(this.figure, "span").textContent = this.size;
          this.#onChange();
        },
        onCursor: (cursor) => {
          this.#cursor = cursor;
          this.showCursor(this.#cursorDensity);
        },
        onBytes: () => (this.lastHeardAt = new Date()),
      });
      this.connection = connection;
      await connection.run();
    } catch (error) {
      if (this.connection === connection) session.end(error);
    }
  }

  disconnect() {
    this.connection?.close();
    this.connection = null;
    this.isOpen = false;
  }

  blank() {
    this.canvas.getContext("2d")?.reset();
  }

  tick() {
    if (!this.connection) return;
    this.connection.silence += TICK;
    if (this.silence === PING_AFTER && this.isOpen) this.connection.ping();
    if (this.silence > DEAD_AFTER) session.end(new Error("the picture has stopped coming"));
  }

  /** Returns the frames and bytes that have come since the last call. */
  takeTotals() {
    const totals = this.connection?.totals;
    if (this.connection) this.connection.totals = { frames: 0, bytes: 0, codec: "" };
    return totals;
  }

  /** @param {number} density the cursor's pixels for each CSS pixel */
  showCursor(density) {
    const cursor = this.#cursor;
    this.#cursorDensity = density;
    const hotspot = cursor && `${Math.round(cursor.x / density)} ${Math.round(cursor.y / density)}`;
    this.canvas.style.cursor = cursor ? `image-set(url(${cursor.url}) ${density}x) ${hotspot}, default` : "";
  }
}
