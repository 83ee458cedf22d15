// What the menus Keys and Power do.

import { confirm } from "./dialogs.js";
import { element, sentence } from "./dom.js";
import { chord } from "./keyboard.js";
import { notify } from "./notices.js";
import { session } from "./session.js";

/**
 * Presses the VM's power or reset button, and shows `success` or the problem.
 * @param {"button" | "reset"} action
 * @param {string} success
 */
async function power(action, success) {
  session.send({ kind: "power", action });
  const lost = "the connection was lost, so the switch may not have been pressed";
  const { problem } = (await session.next("powered")) ?? { problem: lost };
  if (problem) notify("power", sentence(problem), { isProblem: true });
  else notify("power", success, { seconds: 5 });
}

for (let number = 1; number <= 12; number++) {
  const properties = {
    textContent: `F${number}`,
    value: `ControlLeft AltLeft F${number}`,
    ariaLabel: `Ctrl-Alt-F${number}`,
  };
  element("consoles").append(Object.assign(document.createElement("button"), properties));
}
for (const button of element("key-menu").querySelectorAll("button")) {
  button.onclick = () => chord(...button.value.split(" "));
}
element("reboot").onclick = async () => {
  const effect = "On a text console, Linux restarts at once.";
  if (await confirm("Send Ctrl-Alt-Del?", effect, "Send")) chord("ControlLeft", "AltLeft", "Delete");
};
element("shut-down").onclick = async () => {
  const effect = "The guest is asked to shut down. This page cannot turn it on again.";
  const isSure = await confirm("Press the power button?", effect, "Shut down");
  if (isSure) power("button", "The guest has been asked to shut down.");
};
element("reset").onclick = async () => {
  const effect = "It restarts at once, and the guest loses what it has not saved.";
  if (await confirm("Reset the machine?", effect, "Reset")) power("reset", "The machine has been reset.");
};
session.on("about", ({ hasPower, canReset }) => {
  element("power").hidden = !hasPower;
  element("reset").hidden = !canReset;
});
