// What the page remembers. Each VM behind one site has its own values, keyed by the page's path.

/** A value in one of the browser's stores. Users can forbid the stores, and then nothing is remembered. */
export class Stored {
  #store;
  #key;

  /** @param {"sessionStorage" | "localStorage"} store @param {string} name */
  constructor(store, name) {
    this.#store = store;
    this.#key = `virtgpud ${location.pathname} ${name}`;
  }

  /** @returns {string | null} */
  get value() {
    try {
      return window[this.#store].getItem(this.#key);
    } catch {
      return null;
    }
  }

  set value(text) {
    try {
      if (text === null) window[this.#store].removeItem(this.#key);
      else window[this.#store].setItem(this.#key, text);
    } catch {
      // The store is forbidden, or full.
    }
  }
}

/** A setting that outlasts the tab. A head's own window has a name, and so its own settings. @param {string} name */
export const preference = (name) => new Stored("localStorage", `${window.name} ${name}`);
