// The two elements that stand for the guest.

import { element } from "./dom.js";

/** The element that holds the heads, and scrolls. */
export const stage = element("stage");
/** An unseen text field that has the focus while keys go to the guest. Input methods and pastes need one. */
export const keyField = element("keys", HTMLTextAreaElement);

export const focusGuest = () => keyField.focus({ preventScroll: true });
