// The two elements that stand for the guest.

import { element } from "./dom.js";

/** The element that holds the heads, and scrolls. */
export const stage = element("stage");
/** A hidden text field that has the focus while keys go to the guest. Input methods and pastes need a text field. */
export const keyField = element("keys", HTMLTextAreaElement);

export const focusGuest = () => keyField.focus({ preventScroll: true });
