// Helpers for the DOM, for messages and for saving files, which the viewer and the gateway's page share.

/**
 * The element with this id. Throws if there is none, or if it is not of this kind.
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [kind]
 */
export function element(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof (kind ?? HTMLElement))) throw new Error(`the page has no ${id}`);
  return /** @type {T} */ (found);
}

/** A new copy of a template's element. @param {string} id */
export const copyOf = (id) =>
  /** @type {HTMLElement} */ (element(id, HTMLTemplateElement).content.children[0].cloneNode(true));

/**
 * The first element in `parent` that matches `selector`, which must exist.
 * @param {Element} parent
 * @param {string} selector
 */
export const inside = (parent, selector) => /** @type {HTMLElement} */ (parent.querySelector(selector));

/**
 * Why something failed, as a sentence. The server's reasons have neither capital nor full stop.
 * @param {unknown} error
 */
export function sentence(error) {
  const text = (error instanceof Error ? error.message : String(error)).trim().replace(/\.$/, "");
  return `${text.replace(/^(?!virtgpud)./, (first) => first.toUpperCase())}.`;
}

/** @param {number} bytes */
export function formatBytes(bytes) {
  const step = Math.min(3, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${(bytes / 1000 ** step).toFixed(step ? 1 : 0)} ${["bytes", "kB", "MB", "GB"][step]}`;
}

/** Has the browser save a file. @param {Blob} content @param {string} name */
export function saveAs(content, name) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(content), download: name });
  link.click();
  setTimeout(URL.revokeObjectURL, 60_000, link.href);
}
