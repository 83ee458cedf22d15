// The dialogs: closing them, and the question before a drastic action.

import { element } from "./dom.js";
import { focusGuest } from "./stage.js";

const question = element("question", HTMLDialogElement);

/**
 * Asks a question, and returns whether the user has pressed the button labelled `action`.
 * @param {string} title
 * @param {string} text
 * @param {string} action
 */
export async function confirm(title, text, action) {
  element("question-title").textContent = title;
  element("question-text").textContent = text;
  element("yes").textContent = action;
  question.returnValue = "";
  question.showModal();
  await new Promise((resolve) => question.addEventListener("close", resolve, { once: true }));
  return question.returnValue === "yes";
}

for (const dialog of document.querySelectorAll("dialog")) {
  dialog.addEventListener("close", focusGuest);
  for (const button of dialog.querySelectorAll("button")) {
    if (!button.hasAttribute("value")) continue;
    button.onclick = () => {
      dialog.close(button.value);
      // The event `close` comes a frame later, and until then keys would go to the toolbar.
      focusGuest();
    };
  }
}
