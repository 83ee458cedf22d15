// A card for each machine, the search among them, and the thumbnails of the cards that are in view.

import { consoleUrl } from "./api.js";
import { copyOf, element, inside, sentence } from "./dom.js";
import { openSharing } from "./sharing.js";

/**
 * @typedef {{
 *   name: string, right: "watch" | "control", state: string, problem: string | null, renderer: string | null,
 *   gpu: string | null, size: {width: number, height: number} | null, viewers: number | null,
 * }} Machine
 */

/** The milliseconds between two thumbnails of one machine. */
const THUMBNAIL_PAUSE = 2000;
const THUMBNAIL_TIMEOUT = 15_000;
/** The milliseconds between two checks for thumbnails that are due. */
const CHECK_INTERVAL = 250;
/** The most thumbnails that are fetched at once. A browser has six connections, and the list needs one. */
const MAX_LOADING = 4;
/** @type {Record<string, string | undefined>} */
const RENDERERS = { software: "3D on the CPU", "2d": "2D", vnc: "VNC server" };
const search = element("search", HTMLInputElement);
const compareNames = new Intl.Collator(undefined, { numeric: true }).compare;
/** @type {Map<string, Card>} */
let cards = new Map();
/** How many thumbnails are being fetched. */
let loading = 0;

class Card {
  item = copyOf("card");
  image = /** @type {HTMLImageElement} */ (inside(this.item, "img"));
  /** The text that the search looks in. */
  words = "";
  mayHavePicture = false;
  /** When the next thumbnail may be fetched. */
  due = 0;

  /** @param {string} name */
  constructor(name) {
    this.name = name;
    inside(this.item, "a").setAttribute("href", consoleUrl(name));
    inside(this.item, "h2").textContent = this.item.title = name;
    inside(this.item, ".share").onclick = () => openSharing(name);
  }

  /** @param {Machine} machine */
  show({ right, state, problem, renderer, gpu, size, viewers }) {
    const renderedBy = gpu ?? RENDERERS[renderer ?? ""] ?? "";
    const details = [size && `${size.width} × ${size.height}`, viewers && `${viewers} watching`];
    const texts = {
      ".state": state,
      ".details": details.filter(Boolean).join(" · "),
      ".gpu": renderedBy,
      ".reason": problem ? sentence(problem) : "No picture",
    };
    for (const [selector, text] of Object.entries(texts)) inside(this.item, selector).textContent = text;
    inside(this.item, ".share").hidden = right !== "control";
    inside(this.item, ".watching").hidden = right === "control";
    this.item.dataset.state = state;
    this.words = `${this.name} ${state} ${renderedBy}`.toLowerCase();
    this.mayHavePicture = ["running", "booting", "stuck"].includes(state);
    this.image.hidden ||= !this.mayHavePicture;
  }

  get isInView() {
    const { top, bottom } = this.item.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  }

  /** Fetches a new thumbnail. The old one stays until the new one is there. */
  async fetchThumbnail() {
    this.due = Infinity;
    const options = { signal: AbortSignal.timeout(THUMBNAIL_TIMEOUT) };
    const response = await fetch(`${consoleUrl(this.name)}thumbnail`, options).catch(() => null);
    const file = response?.ok && (await response.blob().catch(() => null));
    const earlier = this.image.src;
    if (file) {
      this.image.src = URL.createObjectURL(file);
      URL.revokeObjectURL(earlier);
    }
    this.image.hidden = !file;
    this.due = performance.now() + THUMBNAIL_PAUSE;
  }
}

function fetchThumbnails() {
  if (document.hidden || document.body.classList.contains("lost")) return;
  const due = [...cards.values()].filter(
    (card) => card.mayHavePicture && card.due <= performance.now() && card.isInView,
  );
  due.sort((a, b) => a.due - b.due);
  for (const card of due.slice(0, MAX_LOADING - loading)) {
    loading++;
    card.fetchThumbnail().finally(() => {
      loading--;
      fetchThumbnails();
    });
  }
}

/** Hides the cards that do not match the search. */
function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const card of cards.values()) card.item.hidden = !words.every((word) => card.words.includes(word));
  const shown = [...cards.values()].filter((card) => !card.item.hidden).length;
  element("count").textContent = shown < cards.size ? `${shown} of ${cards.size}` : String(shown);
  const emptyText =
    cards.size > 0 ? `No machine matches “${search.value.trim()}”.` : "No machine that you may see is running.";
  element("empty").textContent = shown > 0 ? "" : emptyText;
  fetchThumbnails();
}

/**
 * Shows a card for each machine. Cards that stay are not moved, so that they keep the focus.
 * @param {Machine[]} machines
 */
export function showMachines(machines) {
  const list = element("cards");
  const earlier = cards;
  machines.sort((a, b) => compareNames(a.name, b.name));
  cards = new Map(machines.map(({ name }) => [name, earlier.get(name) ?? new Card(name)]));
  for (const [name, card] of earlier) {
    if (cards.has(name)) continue;
    card.item.remove();
    URL.revokeObjectURL(card.image.src);
  }
  [...cards.values()].forEach((card, index) => {
    card.show(machines[index]);
    if (list.children[index] !== card.item) list.insertBefore(card.item, list.children[index] ?? null);
  });
  filter();
}

search.oninput = filter;
search.onkeydown = (/** @type {KeyboardEvent} */ { key }) => {
  const found = [...cards.values()].filter((card) => !card.item.hidden);
  if (key === "Enter" && found.length === 1) location.assign(consoleUrl(found[0].name));
};
setInterval(fetchThumbnails, CHECK_INTERVAL);
