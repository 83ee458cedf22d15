// Starts the system's Chromium or Firefox. In both, `vm.test` is loopback under a name, which they
// trust as little as any site without HTTPS. No other name resolves, so their own services reach nobody.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { createInterface } from "node:readline";
import { chromium, firefox } from "playwright-core";

const find = (name) =>
  process.env.PATH.split(":")
    .map((folder) => `${folder}/${name}`)
    .find(existsSync);
const CHROMIUM = process.env.CHROMIUM ?? find("chromium");
const CHROMIUM_ARGUMENTS = [
  "--disable-quic",
  "--host-resolver-rules=MAP vm.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.*, EXCLUDE localhost",
];

/**
 * Playwright's own start has a page believe that it always has the focus, which also keeps full screen inside the tab.
 */
async function launchPlainChromium() {
  const profile = await mkdtemp(`${tmpdir()}/chromium-`);
  const quiet = [
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--password-store=basic",
  ];
  const asRoot = process.getuid() === 0 ? ["--no-sandbox", "--test-type"] : [];
  const options = [
    ...CHROMIUM_ARGUMENTS,
    ...quiet,
    ...asRoot,
    "--remote-debugging-port=0",
    `--user-data-dir=${profile}`,
    "--start-maximized",
  ];
  const child = spawn(CHROMIUM, [...options, "about:blank"], { stdio: ["ignore", "ignore", "pipe"] });
  const address = await new Promise((resolve, reject) => {
    createInterface({ input: child.stderr }).on(
      "line",
      (line) => line.includes("ws://") && resolve(line.match(/ws:.*/)[0]),
    );
    child.on("exit", () => reject(new Error("Chromium has exited")));
  });
  const [windows] = (await chromium.connectOverCDP(address, { noDefaults: true })).contexts();
  const close = async () => {
    child.kill();
    await once(child, "exit");
    await rm(profile, { recursive: true, maxRetries: 10 });
  };
  return { page: windows.pages()[0] ?? (await windows.waitForEvent("page")), close };
}

export async function launch({ engine, args = [], headless = true, context, preferences }) {
  if (engine !== "firefox" && !headless) return launchPlainChromium();
  const browser = await (engine === "firefox"
    ? firefox.launch({
        channel: "moz-firefox",
        executablePath: process.env.FIREFOX ?? find("firefox-esr") ?? find("firefox"),
        firefoxUserPrefs: {
          "network.dns.localDomains": "vm.test",
          "network.dns.disabled": true,
          "dom.security.https_first": false,
          ...preferences,
        },
        headless,
      })
    : chromium.launch({
        executablePath: CHROMIUM,
        args: [...CHROMIUM_ARGUMENTS, ...args],
        ignoreDefaultArgs: ["--hide-scrollbars", ...(process.env.PULSE_SERVER ? ["--mute-audio"] : [])],
      }));
  const windows = await browser.newContext({
    viewport: { width: 1400, height: 920 },
    ignoreHTTPSErrors: true,
    ...context,
  });
  return { page: await windows.newPage(), close: () => browser.close() };
}
