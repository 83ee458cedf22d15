// Moving the focus between the toolbar and the guest, so that no input meant for one goes to the other.

import { element } from "./dom.js";
import { session } from "./session.js";
import { focusGuest, keyField } from "./stage.js";

/** A press within so many milliseconds of a click, and so many CSS pixels, is the rest of a double click. */
const DOUBLE_CLICK = 500;
const DOUBLE_CLICK_SLOP = 12;
/** The room between a menu and its button, and the least between a menu and the window's edge, in CSS pixels. */
const MENU_MARGIN = 8;
const toolbar = element("toolbar");
const moreButton = element("more");
/** The last press of a button of the page. @type {{button: Element, label: string | null, event: MouseEvent} | null} */
let lastClick = null;
let isSwallowing = false;
/** The modifiers that have been down together, or null if another key has come between. @type {Set<string> | null} */
let modifiers = new Set();

/** @param {boolean} isOpen */
const showTools = (isOpen) => (moreButton.ariaExpanded = String(isOpen));
const isMenuOpen = () => moreButton.ariaExpanded === "true" || document.querySelector(":popover-open") !== null;

function closeMenus() {
  showTools(false);
  for (const menu of document.querySelectorAll(":popover-open")) /** @type {HTMLElement} */ (menu).hidePopover();
}

/**
 * Swallows a press that only closes a menu, and the second press of a double click whose first has changed what lies
 * under the pointer. Neither is meant for the guest or the button that would get it.
 * @param {MouseEvent} event
 */
function swallowStrayPress(event) {
  const target = /** @type {Element} */ (event.target);
  if (event.type === "pointerdown") {
    const isSameButton = lastClick?.button.contains(target) && lastClick.button.textContent === lastClick.label;
    const isStraySecondClick =
      lastClick !== null &&
      !isSameButton &&
      event.timeStamp - lastClick.event.timeStamp < DOUBLE_CLICK &&
      Math.hypot(event.x - lastClick.event.x, event.y - lastClick.event.y) < DOUBLE_CLICK_SLOP;
    const closesMenu = isMenuOpen() && !toolbar.contains(target);
    if (closesMenu) {
      closeMenus();
      focusGuest();
    }
    isSwallowing = isStraySecondClick || closesMenu;
  }
  const button = event.type === "click" && target.closest("button");
  if (isSwallowing && (event.type === "pointerdown" || event.detail > 0)) {
    event.stopPropagation();
    event.preventDefault();
  } else if (button && event.detail > 0) {
    lastClick = { button, label: button.textContent, event };
  }
}

/**
 * Moves the focus to the toolbar when Ctrl, Alt and Shift are pressed and let go with nothing else. That combination
 * means nothing to a guest.
 * @param {KeyboardEvent} event
 */
function watchForHotkey(event) {
  const name = event.code.match(/^(Control|Alt|Shift)/)?.[0];
  if (event.type === "keydown") {
    modifiers = name && modifiers ? modifiers.add(name) : null;
  } else if (modifiers?.size === 3) {
    modifiers = null;
    if (document.pointerLockElement) document.exitPointerLock();
    showTools(moreButton.checkVisibility());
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
    const controls = /** @type {HTMLElement[]} */ ([...(menu ?? toolbar).querySelectorAll("button, select")]);
    const usable = controls.filter((control) => control.checkVisibility() && !control.matches(":disabled"));
    const current = usable.findIndex((control) => control === event.target);
    usable.at((current + step) % usable.length)?.focus();
  }
}

for (const opener of toolbar.querySelectorAll("[popovertarget]")) {
  const menu = element(opener.getAttribute("popovertarget") ?? "");
  menu.addEventListener("beforetoggle", () => {
    const box = (moreButton.checkVisibility() ? moreButton : opener).getBoundingClientRect();
    Object.assign(menu.style, {
      top: `${box.bottom + MENU_MARGIN}px`,
      right: `${Math.max(MENU_MARGIN, innerWidth - box.right)}px`,
    });
  });
}
moreButton.onclick = () => showTools(moreButton.ariaExpanded !== "true");
toolbar.addEventListener("click", (event) => {
  const button = /** @type {Element} */ (event.target).closest("button");
  if (!button || button === moreButton || button.popoverTargetElement) return;
  closeMenus();
  if (!document.querySelector("dialog[open]")) focusGuest();
});
toolbar.addEventListener("keydown", onToolbarKey);
for (const name of /** @type {const} */ (["pointerdown", "mousedown", "click"]))
  addEventListener(name, swallowStrayPress, { capture: true });
keyField.addEventListener("keydown", watchForHotkey);
keyField.addEventListener("keyup", watchForHotkey);
addEventListener("keyup", (event) => {
  if (!event.ctrlKey && !event.altKey && !event.shiftKey) modifiers = new Set();
});
keyField.addEventListener("focus", () => (modifiers = new Set()));
for (const button of toolbar.querySelectorAll("button.live")) {
  session.on("open", () => button.removeAttribute("disabled"));
  session.on("close", () => button.setAttribute("disabled", ""));
}
session.on("close", closeMenus);
