// Drives a browser for the Rust tests. The argument is JSON with its engine and its
// options. Each line of stdin is a JSON string with the body of an async function of `page` and
// `tools`; each line of stdout has its result or its error.

import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { launch } from "./launch.js";

const { page, close } = await launch(JSON.parse(process.argv[2]));
const windows = page.context();
let devTools;

// Serves stock noVNC from another origin.
const files = createServer(async (request, response) => {
  const script = await readFile(new URL(`node_modules/@novnc/novnc${request.url}`, import.meta.url)).catch(() => null);
  response.setHeader("content-type", script ? "text/javascript" : "text/html");
  response.end(script ?? '<link rel="icon" href="data:,"><body style="margin: 0"></body>');
});
await new Promise((resolve) => files.listen(0, "127.0.0.1", resolve));

const tools = {
  origin: `http://127.0.0.1:${files.address().port}`,
  errors: [],
  requests: [],
  /** A command of Chromium's own protocol. */
  async command(name, parameters) {
    devTools ??= await windows.newCDPSession(page);
    return devTools.send(name, parameters);
  },
  /** The point of the window that shows the middle of a pixel of the guest. */
  async at(x, y, head = 0) {
    const locate = (canvas, [x, y]) => {
      const box = canvas.getBoundingClientRect();
      return [box.x + ((x + 0.5) * box.width) / canvas.width, box.y + ((y + 0.5) * box.height) / canvas.height];
    };
    return page.locator(`canvas[aria-label="Head ${head}"]`).evaluate(locate, [x, y]);
  },
  /** Puts fingers down at the points `from`, moves them to the points `to`, and lifts them. */
  async touch(from, to, meanwhile) {
    const send = (type, points) =>
      this.command("Input.dispatchTouchEvent", { type, touchPoints: points.map(([x, y], id) => ({ x, y, id })) });
    await send("touchStart", from);
    for (let step = 1; to && step <= 8; step++) {
      await send(
        "touchMove",
        from.map((point, i) => point.map((at, axis) => at + ((to[i][axis] - at) * step) / 8)),
      );
    }
    await meanwhile?.();
    await send("touchEnd", []);
  },
  /** Chromium's pen, at a pixel of the guest. `type` is Moved, Pressed or Released. */
  async pen(type, pixel, details) {
    const [x, y] = await this.at(...pixel);
    const button = type === "Moved" && !details?.force ? "none" : "left";
    await this.command("Input.dispatchMouseEvent", {
      type: `mouse${type}`,
      pointerType: "pen",
      x,
      y,
      button,
      ...details,
    });
  },
  /** Connects noVNC, without the encodings in `without`. */
  async noVnc(url, without) {
    await page.goto(this.origin);
    const connect = async ([url, without]) => {
      const { default: RFB } = await import("/core/rfb.js");
      const send = RFB.messages.clientEncodings;
      RFB.messages.clientEncodings = (socket, all) =>
        send(
          socket,
          all.filter((number) => !without.includes(number)),
        );
      window.rfb = new RFB(document.body, url, { wsProtocols: ["binary"] });
    };
    await page.evaluate(connect, [url, without]);
  },
};
// The page's policy refuses the style element that Playwright adds for each screenshot, and Firefox reports a
// WebSocket that has broken as if a script had thrown.
const note = (error) => /style-src-elem|connection to (the server at )?ws:/.test(error) || tools.errors.push(error);
page.on("pageerror", (error) => note(String(error)));
page.on("console", (message) => /Content.Security.Policy/.test(message.text()) && note(message.text()));
page.on("dialog", (dialog) => dialog.accept());
page.on("websocket", (socket) => tools.requests.push(socket.url()));
page.on("request", (request) => tools.requests.push(request.url()));

const AsyncFunction = (async () => {}).constructor;
for await (const line of createInterface({ input: process.stdin })) {
  try {
    console.log(
      JSON.stringify({ result: (await new AsyncFunction("page", "tools", JSON.parse(line))(page, tools)) ?? null }),
    );
  } catch (error) {
    const shown = await page
      .locator("body")
      .innerText({ timeout: 2000 })
      .catch(() => "");
    console.log(
      JSON.stringify({ error: [error, ...tools.errors, `The page shows: ${shown.replace(/\s+/g, " ")}`].join("\n") }),
    );
  }
}
await close();
process.exit();
