// The search text and the list's scroll position, which are kept while the user is at a console.

import { element } from "./dom.js";
import { Stored } from "./stored.js";

const search = element("search", HTMLInputElement);
const storedPlace = new Stored("sessionStorage", "place");
/** @type {{words: string, top: number}} */
const place = JSON.parse(storedPlace.value ?? "null") ?? { words: "", top: 0 };

search.value = place.words;
history.scrollRestoration = "manual";

/** Scrolls to where the user had left the list. Call this once the cards are there. */
export const restoreScroll = () => scrollTo(0, place.top);

export function resetSearchAndScroll() {
  search.value = "";
  scrollTo(0, 0);
}

addEventListener("pagehide", () => {
  if (!element("home").hidden) storedPlace.value = JSON.stringify({ words: search.value, top: scrollY });
});
