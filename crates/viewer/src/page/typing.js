// Pastes that are typed key by key, for a guest without an agent.

import { sentence } from "./dom.js";
import { keyboardEvents } from "./keyboard.js";
import { dismiss, notify } from "./notices.js";
import { session } from "./session.js";
import { Stored } from "./stored.js";
import { enqueue } from "./inputqueue.js";

/**
 * A text that is typed in pieces. The piece with the number `id` starts at the character `done`, and the server has
 * reported `heard` characters of it as typed.
 * @typedef {{characters: string[], done: number, heard: number, id: number}} Paste
 */

/** A paste is sent in pieces of so many characters. Even at four bytes each, they fit in one message. */
const PIECE_CHARACTERS = 8000;
/** The most characters that a message to the user lists. */
const MAX_LISTED = 12;
/** A word processor's typographic characters, and the plain ones to type instead. @type {[RegExp, string][]} */
const SUBSTITUTES = [
  [/[‘’‚‛′]/, "'"],
  [/[“”„‟″«»]/, '"'],
  [/[\p{Pd}−]/u, "-"],
  [/…/, "..."],
  [/\p{Zs}/u, " "],
];

/**
 * Carries an unfinished paste over a reload. The text may be a password, so it is stored only until the page starts
 * again.
 */
const storedPaste = new Stored("sessionStorage", `${window.name} paste`);
/** The paste whose end is not known yet. @type {Paste | null} */
let current = JSON.parse(storedPaste.value ?? "null", (key, value) => (key === "characters" ? [...value] : value));
let isStopped = false;
storedPaste.value = null;

/** Fires `change` when `isTyping` has changed. */
export const typingEvents = new EventTarget();
export const isTyping = () => current !== null;

/** The characters for which the guest's layout has no key, each once. @param {string} text */
export const untypable = (text) => [...new Set(text)].filter((character) => !session.layout.characters.has(character));

/** What is typed in place of a character that has no key, which may be nothing. @param {string} character */
export function substituteFor(character) {
  const plain = SUBSTITUTES.find(([pattern]) => pattern.test(character))?.[1] ?? "";
  return untypable(plain).length === 0 ? plain : "";
}

/** Lists the first few characters, naming the invisible ones by their code points. @param {string[]} characters */
export function listCharacters(characters) {
  const code = (/** @type {string} */ character) =>
    `U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;
  const names = characters
    .slice(0, MAX_LISTED)
    .map((character) => (/[\p{C}\p{Z}\p{M}]/u.test(character) ? code(character) : character));
  return names.join(" ") + (characters.length > MAX_LISTED ? ` and ${characters.length - MAX_LISTED} more` : "");
}

/** @param {Paste} paste */
const describeProgress = ({ characters, done, heard }) =>
  `${(done + heard).toLocaleString("en")} of ${characters.length.toLocaleString("en")} characters`;

/** @param {Paste | null} paste */
function setCurrent(paste) {
  current = paste;
  typingEvents.dispatchEvent(new Event("change"));
}

function stop() {
  isStopped = true;
  session.send({ kind: "stopTyping" });
}

/** @param {Paste} paste */
function showProgress(paste) {
  notify("typing", `Typing: ${describeProgress(paste)}`, {
    progress: (paste.done + paste.heard) / paste.characters.length,
    action: ["Stop", stop],
  });
}

/** @param {Paste} paste @param {string} cause */
function showEnd(paste, cause) {
  setCurrent(null);
  if (paste.done === paste.characters.length)
    return notify("typing", `Typed ${describeProgress(paste)}.`, { seconds: 3 });
  notify("typing", `Typing stopped after ${describeProgress(paste)}. ${cause}`, {
    isProblem: !isStopped,
    action: ["Type the rest", () => type(paste)],
  });
}

/**
 * Waits for the server's last report on the piece. Returns the report, or null if the link has died first.
 * @param {Paste} paste
 */
async function endOfPiece(paste) {
  const end = await session.next("typed");
  if (end) {
    paste.done += end.count ?? paste.heard;
    paste.heard = 0;
  } else {
    notify("typing", `Typing was cut off after at least ${describeProgress(paste)}.`, { isProblem: true });
  }
  return end;
}

/** Types what is left of a paste, piece by piece. @param {Paste} paste */
async function type(paste) {
  if (current) return;
  isStopped = false;
  setCurrent(paste);
  showProgress(paste);
  /** Why typing has failed, or "" if it has not. Null if the link died during a piece. @type {string | null} */
  let cause = "The connection was lost.";
  await enqueue(async () => {
    cause = "";
    while (paste.done < paste.characters.length && !isStopped && !cause) {
      paste.id = crypto.getRandomValues(new Uint32Array(1))[0];
      session.send({
        kind: "type",
        id: paste.id,
        text: paste.characters.slice(paste.done, paste.done + PIECE_CHARACTERS).join(""),
      });
      const end = await endOfPiece(paste);
      if (!end) {
        cause = null;
        break;
      }
      cause = end.problem ? sentence(end.problem) : "";
    }
    return paste.done === paste.characters.length;
  });
  if (cause !== null) showEnd(paste, cause);
}

/** Types `text`, with substitutes for characters that have no key. @param {string} text */
export function typeOut(text) {
  const plain = [...text].map((character) =>
    session.layout.characters.has(character) ? character : substituteFor(character),
  );
  const characters = [...plain.join("")];
  if (characters.length > 0) type({ characters, done: 0, heard: 0, id: 0 });
  else dismiss("typing");
}

session.on("typing", ({ count }) => {
  if (!current) return;
  current.heard = count;
  showProgress(current);
});
// After a reconnection or a reload, the server is asked how far the unfinished paste had got.
session.on("open", async () => {
  const paste = current;
  if (!paste) return;
  session.send({ kind: "recall", id: paste.id });
  const end = await endOfPiece(paste);
  const cause = end?.count === null ? "A few more may have arrived." : "The page was reloaded or cut off.";
  if (end) showEnd(paste, cause);
});
keyboardEvents.addEventListener("escape", (event) => {
  if (!current || !session.isOpen) return;
  event.preventDefault();
  stop();
});
addEventListener("beforeunload", (event) => {
  if (current && session.isOpen) event.preventDefault();
});
addEventListener("pagehide", () => {
  if (current) storedPaste.value = JSON.stringify({ ...current, characters: current.characters.join("") });
});
