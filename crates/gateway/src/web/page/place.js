// The search and the place in the list, which are kept while the user is at a console.

import { element } from "./dom.js";
import { Stored } from "./stored.js";

const search = element("search", HTMLInputElement);
const kept = new Stored("sessionStorage", "place");
/** @type {{words: string, top: number}} */
const place = JSON.parse(kept.value ?? "null") ?? { words: "", top: 0 };

search.value = place.words;
history.scrollRestoration = "manual";

/** Scrolls to where the user had left the list. Call it once the cards are there. */
export const scrollBack = () => scrollTo(0, place.top);

export function forgetPlace() {
  search.value = "";
  scrollTo(0, 0);
}

addEventListener("pagehide", () => {
  if (!element("home").hidden) kept.value = JSON.stringify({ words: search.value, top: scrollY });
});
