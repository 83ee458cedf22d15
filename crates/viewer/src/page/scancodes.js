// XT scancodes by `KeyboardEvent.code`. An extended scancode has its top bit set in place of the prefix 0xe0.

/** The codes of these letter keys, with spaces between them. @param {string} letters */
const keys = (letters) => [...letters].map((letter) => `Key${letter}`).join(" ");

/** Runs of keys with consecutive scancodes. @type {[number, string][]} */
const RUNS = [
  [0x01, "Escape Digit1 Digit2 Digit3 Digit4 Digit5 Digit6 Digit7 Digit8 Digit9 Digit0 Minus Equal Backspace Tab"],
  [0x10, `${keys("QWERTYUIOP")} BracketLeft BracketRight Enter ControlLeft`],
  [0x1e, `${keys("ASDFGHJKL")} Semicolon Quote Backquote ShiftLeft Backslash`],
  [0x2c, `${keys("ZXCVBNM")} Comma Period Slash ShiftRight NumpadMultiply AltLeft Space CapsLock`],
  [0x3b, "F1 F2 F3 F4 F5 F6 F7 F8 F9 F10 NumLock ScrollLock Numpad7 Numpad8 Numpad9 NumpadSubtract"],
  [0x4b, "Numpad4 Numpad5 Numpad6 NumpadAdd Numpad1 Numpad2 Numpad3 Numpad0 NumpadDecimal"],
  [0x56, "IntlBackslash F11 F12 NumpadEqual"],
  [0x70, "KanaMode Lang2 Lang1 IntlRo"],
  [0x79, "Convert"],
  [0x7b, "NonConvert"],
  [0x7d, "IntlYen NumpadComma"],
  [0x9c, "NumpadEnter ControlRight"],
  [0xb5, "NumpadDivide"],
  [0xb7, "PrintScreen AltRight"],
  [0xc6, "Pause Home ArrowUp PageUp"],
  [0xcb, "ArrowLeft"],
  [0xcd, "ArrowRight"],
  [0xcf, "End ArrowDown PageDown Insert Delete"],
  [0xdb, "MetaLeft MetaRight ContextMenu"],
];

export const SCANCODES = new Map(
  RUNS.flatMap(([first, names]) => names.split(" ").map((name, i) => [name, first + i])),
);
