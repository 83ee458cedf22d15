// The server's routes, and the token that opens them. All are relative, so any sub-path works.

import { Stored } from "./stored.js";

const NO_ANSWER = "virtgpud does not answer";
/** Keeps the token over a reload. A cookie would also go to every other port of this host. */
const storedToken = new Stored("sessionStorage", "token");
let token = "";
/** How a gateway has let this page in, if one serves it. Then no token is needed. */
export const gatewayAccess = /** @type {"login" | "link" | undefined} */ (document.documentElement.dataset.gateway);
/** The machine's name in that gateway's list, which may not be the one that it gives itself. */
export const listedName = decodeURIComponent(document.documentElement.dataset.machine ?? "");
/** Tells a gateway which connections belong together. */
const page = String(crypto.getRandomValues(new Uint32Array(1))[0]);

/** A gateway no longer lets this page in. */
export class AccessError extends Error {
  /** @param {string} reason @param {boolean} needsLogin */
  constructor(reason, needsLogin) {
    super(reason);
    this.needsLogin = needsLogin;
  }
}

/** The server has refused the token, or there is none. */
export class TokenError extends Error {
  constructor() {
    super("virtgpud has a new token; reload the page to enter it");
  }
}

/** Takes a token, or a URL that has one. @param {string} text */
export function setToken(text) {
  token = new URLSearchParams(text.split("?")[1]).get("token")?.trim() ?? text.trim();
  storedToken.value = token || null;
}

export const hasToken = () => token !== "";

/** Changes the address bar without a reload. @param {string} name @param {string | null} value */
export function setInAddress(name, value) {
  const address = new URL(location.href);
  if (value === null) address.searchParams.delete(name);
  else address.searchParams.set(name, value);
  history.replaceState(null, "", address);
}

/** @param {string} path @param {Record<string, string>} [query] */
function route(path, query) {
  if (!token && !gatewayAccess) throw new TokenError();
  return new URL(
    `${path}?${new URLSearchParams({ ...query, ...(gatewayAccess ? { page } : { token }) })}`,
    location.href,
  );
}

/** @param {string} path @param {Record<string, string>} [query] */
export function openSocket(path, query) {
  const socket = new WebSocket(route(path, query).href.replace(/^http/, "ws"));
  socket.binaryType = "arraybuffer";
  return socket;
}

/**
 * Returns the answer's body, or throws why there is none.
 * @param {"GET" | "PUT" | "POST"} method
 * @param {string} path
 * @param {{signal: AbortSignal, query?: Record<string, string>, body?: Blob, onProgress?: (bytes: number) => void}}
 *   options
 * @returns {Promise<Blob>}
 */
export async function request(method, path, { signal, query, body, onProgress }) {
  signal.throwIfAborted();
  // Unlike fetch, this tells how far an upload has got.
  const exchange = Object.assign(new XMLHttpRequest(), { responseType: "blob" });
  const abort = () => exchange.abort();
  exchange.open(method, route(path, query));
  exchange.upload.onprogress = ({ loaded }) => onProgress?.(loaded);
  signal.addEventListener("abort", abort);
  exchange.send(body);
  await new Promise((resolve) => (exchange.onloadend = resolve));
  signal.removeEventListener("abort", abort);
  if (signal.aborted && signal.reason.name !== "TimeoutError") throw signal.reason;
  if (exchange.status >= 200 && exchange.status < 300) return exchange.response;
  if (exchange.getResponseHeader("virtgpud-access"))
    throw new AccessError(await reasonOf(exchange), exchange.status === 401);
  // A proxy with a login of its own gives the same status.
  if (!exchange.getResponseHeader("virtgpud-token")) throw new Error(await reasonOf(exchange));
  setToken("");
  throw new TokenError();
}

/**
 * Why a request has failed, in words for the user.
 * @param {XMLHttpRequest} exchange
 * @returns {Promise<string>}
 */
async function reasonOf({ status, response }) {
  if (status === 413) return "it is too large for virtgpud, or for a proxy on the way";
  if (response?.type === "application/json") return JSON.parse(await response.text()).error;
  if (response?.type.startsWith("text/plain")) return response.text();
  return status === 0 || status >= 502 ? NO_ANSWER : `a proxy has answered with the status ${status}`;
}

setToken(new URLSearchParams(location.search).get("token") ?? storedToken.value ?? "");
setInAddress("token", null);
