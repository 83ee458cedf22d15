// The toolbar's menus, the question before a drastic action, and getting between toolbar and guest.

import { element, focusGuest, keyField, sentence } from "./dom.js";
import { chord } from "./keyboard.js";
import { notify } from "./notices.js";
import { session } from "./session.js";

/** In milliseconds and CSS pixels: a press this soon and this near is the rest of a double click. */
const [DOUBLE_CLICK, DOUBLE_CLICK_SLOP] = [500, 12];
const [toolbar, more, question] = [element("toolbar"), element("more"), element("question", HTMLDialogElement)];
/** The last press of a button of the page. @type {{button: Element, label: string | null, event: MouseEvent} | null} */
let lastClick = null;
let isSwallowing = false;
/** The modifiers that have been down together, unless any other key has come between. @type {Set<string> | null} */
let modifiers = new Set();

/** @param {string} title @param {string} text @param {string} action */
export async function confirm(title, text, action) {
  element("question-title").textContent = title;
  element("question-text").textContent = text;
  element("yes").textContent = action;
  question.returnValue = "";
  question.showModal();
  await new Promise((resolve) => question.addEventListener("close", resolve, { once: true }));
  return question.returnValue === "yes";
}

/** @param {boolean} isOpen */
const showTools = (isOpen) => (more.ariaExpanded = String(isOpen));
const isMenuOpen = () => more.ariaExpanded === "true" || document.querySelector(":popover-open") !== null;

function closeMenus() {
  showTools(false);
  for (const menu of document.querySelectorAll(":popover-open")) /** @type {HTMLElement} */ (menu).hidePopover();
}

/** @param {"button" | "reset"} action */
async function power(action) {
  session.send({ kind: "power", action });
  const answer = await session.next("powered");
  if (!answer)
    notify("power", "The connection was lost, so the switch may not have been pressed.", { isProblem: true });
  else if (answer.problem) notify("power", sentence(answer.problem), { isProblem: true, seconds: 12 });
  else
    notify("power", action === "reset" ? "The machine has been reset." : "The guest has been asked to shut down.", {
      seconds: 5,
    });
}

/**
 * Keeps a press from the guest, or from a button, if that has only just come to lie under it.
 * @param {MouseEvent} event
 */
function guard(event) {
  const target = /** @type {Element} */ (event.target);
  if (event.type === "pointerdown") {
    const isSame = lastClick?.button.contains(target) && lastClick.button.textContent === lastClick.label;
    const isEcho =
      lastClick !== null &&
      !isSame &&
      event.timeStamp - lastClick.event.timeStamp < DOUBLE_CLICK &&
      Math.hypot(event.x - lastClick.event.x, event.y - lastClick.event.y) < DOUBLE_CLICK_SLOP;
    const closesMenu = isMenuOpen() && !toolbar.contains(target);
    if (closesMenu) {
      closeMenus();
      focusGuest();
    }
    isSwallowing = isEcho || closesMenu;
  }
  const button = event.type === "click" && target.closest("button");
  if (isSwallowing && (event.type === "pointerdown" || event.detail > 0)) {
    event.stopPropagation();
    event.preventDefault();
  } else if (button && event.detail > 0) {
    lastClick = { button, label: button.textContent, event };
  }
}

/** Ctrl, Alt and Shift, pressed and let go with nothing else, mean nothing to a guest. @param {KeyboardEvent} event */
function watchForHotkey(event) {
  const name = event.code.match(/^(Control|Alt|Shift)/)?.[0];
  if (event.type === "keydown") {
    modifiers = name && modifiers ? modifiers.add(name) : null;
  } else if (modifiers?.size === 3) {
    modifiers = null;
    if (document.pointerLockElement) document.exitPointerLock();
    showTools(more.checkVisibility());
    element("fullscreen").focus();
  }
}

/** Arrows move within the open menu, or else along the toolbar. @param {KeyboardEvent} event */
function onToolbarKey(event) {
  const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
  const menu = document.querySelector(":popover-open");
  if (event.key === "Escape" && !menu) {
    showTools(false);
    focusGuest();
  } else if (step && !(event.target === element("head") && /Up|Down/.test(event.key))) {
    event.preventDefault();
    const all = [...(menu ?? toolbar).querySelectorAll(":enabled:is(button, select)")].filter((control) =>
      control.checkVisibility(),
    );
    /** @type {HTMLElement} */ (
      all.at((all.indexOf(/** @type {Element} */ (event.target)) + step) % all.length)
    ).focus();
  }
}

for (const opener of toolbar.querySelectorAll("[popovertarget]")) {
  const menu = element(opener.getAttribute("popovertarget") ?? "");
  menu.addEventListener("beforetoggle", () => {
    const box = (more.checkVisibility() ? more : opener).getBoundingClientRect();
    Object.assign(menu.style, { top: `${box.bottom + 8}px`, right: `${Math.max(8, innerWidth - box.right)}px` });
  });
}
for (let number = 1; number <= 12; number++) {
  const keys = { textContent: `F${number}`, value: `ControlLeft AltLeft F${number}`, ariaLabel: `Ctrl-Alt-F${number}` };
  element("consoles").append(Object.assign(document.createElement("button"), keys));
}
for (const button of element("key-menu").querySelectorAll("button"))
  button.onclick = () => chord(...button.value.split(" "));
element("reboot").onclick = async () => {
  if (await confirm("Send Ctrl-Alt-Del?", "On a text console, Linux restarts at once.", "Send"))
    chord("ControlLeft", "AltLeft", "Delete");
};
element("shut-down").onclick = async () => {
  if (
    await confirm(
      "Press the power button?",
      "The guest is asked to shut down. This page cannot turn it on again.",
      "Shut down",
    )
  )
    power("button");
};
element("reset").onclick = async () => {
  if (await confirm("Reset the machine?", "It restarts at once, and the guest loses what it has not saved.", "Reset"))
    power("reset");
};
more.onclick = () => showTools(more.ariaExpanded !== "true");
toolbar.addEventListener("click", (event) => {
  const button = /** @type {Element} */ (event.target).closest("button");
  if (!button || button === more || button.popoverTargetElement) return;
  closeMenus();
  if (!document.querySelector("dialog[open]")) focusGuest();
});
toolbar.addEventListener("keydown", onToolbarKey);
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.addEventListener("close", focusGuest);
  for (const button of dialog.querySelectorAll("button[value]"))
    button.addEventListener("click", () => dialog.close(button.getAttribute("value") ?? ""));
}
for (const name of /** @type {const} */ (["pointerdown", "mousedown", "click"]))
  addEventListener(name, guard, { capture: true });
keyField.addEventListener("keydown", watchForHotkey);
keyField.addEventListener("keyup", watchForHotkey);
addEventListener("keyup", (event) => !(event.ctrlKey || event.altKey || event.shiftKey) && (modifiers = new Set()));
keyField.addEventListener("focus", () => (modifiers = new Set()));
session.on("about", ({ canReset }) => (element("reset").hidden = !canReset));
for (const kind of /** @type {const} */ (["open", "close"])) {
  session.on(kind, () =>
    toolbar.querySelectorAll("button.live").forEach((button) => button.toggleAttribute("disabled", kind === "close")),
  );
}
session.on("close", closeMenus);
