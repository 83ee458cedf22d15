// Drives headless Chromium for the Rust tests. Each line of stdin is a JSON string with the body of
// an async function of `page` and `tools`; each line of stdout has its result or its error.

import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { existsSync } from "node:fs";
import { chromium } from "playwright-core";

const executablePath =
  process.env.CHROMIUM ?? process.env.PATH.split(":").map((folder) => `${folder}/chromium`).find(existsSync);
const ignoreDefaultArgs = process.env.PULSE_SERVER ? ["--mute-audio"] : [];
const browser = await chromium.launch({ executablePath, args: ["--disable-quic"], ignoreDefaultArgs });
const page = await browser.newPage({ viewport: { width: 1400, height: 920 }, ignoreHTTPSErrors: true });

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
  /** Connects noVNC, without the encodings in `without`. */
  async noVnc(url, without) {
    await page.goto(this.origin);
    const connect = async ([url, without]) => {
      const { default: RFB } = await import("/core/rfb.js");
      const send = RFB.messages.clientEncodings;
      RFB.messages.clientEncodings = (socket, all) => send(socket, all.filter((number) => !without.includes(number)));
      window.rfb = new RFB(document.body, url, { wsProtocols: ["binary"] });
    };
    await page.evaluate(connect, [url, without]);
  },
};
page.on("pageerror", (error) => tools.errors.push(String(error)));
page.on("request", (request) => tools.requests.push(request.url()));

const AsyncFunction = (async () => {}).constructor;
for await (const line of createInterface({ input: process.stdin })) {
  try {
    console.log(JSON.stringify({ result: (await new AsyncFunction("page", "tools", JSON.parse(line))(page, tools)) ?? null }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error) }));
  }
}
await browser.close();
process.exit();
