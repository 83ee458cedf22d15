// Saving what the page shows as a PNG, with several heads as they are arranged.

import { desk } from "./desk.js";
import { confirm } from "./dialogs.js";
import { element, saveAs } from "./dom.js";
import { notify } from "./notices.js";
import { session } from "./session.js";
import { isLive } from "./status.js";

/** Draws all heads into one PNG. Gives null if there is no picture. @returns {Promise<Blob | null>} */
function draw() {
  const rows = desk.rows.map((row) => row.map(({ canvas }) => canvas).filter(({ width }) => width > 0));
  const heights = rows.map((row) => Math.max(0, ...row.map(({ height }) => height)));
  const whole = Object.assign(document.createElement("canvas"), {
    width: Math.max(...rows.map((row) => row.reduce((sum, { width }) => sum + width, 0))),
    height: heights.reduce((sum, height) => sum + height),
  });
  const context = whole.getContext("2d", { alpha: false });
  let top = 0;
  rows.forEach((row, index) => {
    let left = 0;
    for (const canvas of row) {
      context?.drawImage(canvas, left, top);
      left += canvas.width;
    }
    top += heights[index];
  });
  return new Promise((resolve) => whole.toBlob(resolve));
}

/** Why the picture from `time` may be out of date, or "" if it is current. @param {Date} time */
function whyStale(time) {
  if (!isLive()) return `The link is down, so this is the screen as it was at ${time.toLocaleTimeString()}.`;
  return session.about?.isStale ? "The VM's renderer has not delivered the newest picture." : "";
}

async function save() {
  const times = desk.heads.flatMap(({ lastHeardAt }) => lastHeardAt?.getTime() ?? []);
  const time = new Date(isLive() ? Date.now() : Math.min(...times));
  const cause = whyStale(time);
  const png = await draw();
  if (!png) return notify("screenshot", "There is no picture yet.", { seconds: 4 });
  if (cause && !(await confirm("Save an old picture?", cause, "Save it"))) return;
  // The time in UTC, as YYYYMMDDhhmmss.
  const timestamp = time.toISOString().slice(0, 19).replace(/\D/g, "");
  saveAs(png, `${document.title}-${timestamp}${cause ? "-stale" : ""}.png`);
}

element("save").onclick = save;
