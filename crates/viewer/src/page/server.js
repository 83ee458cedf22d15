// The server's routes, and the token that opens them. All URLs are relative, so any sub-path works.

import { Stored } from "./stored.js";

// HTTP status codes.
const UNAUTHORIZED = 401;
const CONTENT_TOO_LARGE = 413;
const BAD_GATEWAY = 502;

const NO_ANSWER = "virtgpud does not answer";
/** Keeps the token over a reload. A cookie would also go to every other port of this host. */
const storedToken = new Stored("sessionStorage", "token");
let token = "";
/** How the user got in, if a gateway serves this page. Behind a gateway, no token is needed. */
export const gatewayAccess = /** @type {"login" | "link" | undefined} */ (document.documentElement.dataset.gateway);
/** The machine's name in that gateway's list, which may differ from the name that the machine reports. */
export const listedName = decodeURIComponent(document.documentElement.dataset.machine ?? "");
/** A random id that tells a gateway which connections belong to this page. */
const pageId = String(crypto.getRandomValues(new Uint32Array(1))[0]);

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

/** The URL of a route, with the token or the page's id. @param {string} path @param {Record<string, string>} [query] */
function urlOf(path, query) {
  if (!token && !gatewayAccess) throw new TokenError();
  const parameters = new URLSearchParams(query);
  if (gatewayAccess) parameters.set("page", pageId);
  else parameters.set("token", token);
  return new URL(`${path}?${parameters}`, location.href);
}

/** @param {string} path @param {Record<string, string>} [query] */
export function openSocket(path, query) {
  const socket = new WebSocket(urlOf(path, query).href.replace(/^http/, "ws"));
  socket.binaryType = "arraybuffer";
  return socket;
}

/**
 * Makes an HTTP request, and returns the body of the response. Throws the reason if the request fails.
 * @param {"GET" | "PUT" | "POST"} method
 * @param {string} path
 * @param {{signal: AbortSignal, query?: Record<string, string>, body?: Blob, onProgress?: (bytes: number) => void}}
 *   options
 * @returns {Promise<Blob>}
 */
export async function request(method, path, { signal, query, body, onProgress }) {
  signal.throwIfAborted();
  // Unlike fetch, XMLHttpRequest reports the progress of an upload.
  const xhr = new XMLHttpRequest();
  xhr.responseType = "blob";
  const abort = () => xhr.abort();
  xhr.open(method, urlOf(path, query));
  (body ? xhr.upload : xhr).onprogress = ({ loaded }) => onProgress?.(loaded);
  signal.addEventListener("abort", abort);
  xhr.send(body);
  await new Promise((resolve) => (xhr.onloadend = resolve));
  signal.removeEventListener("abort", abort);
  if (signal.aborted && signal.reason.name !== "TimeoutError") throw signal.reason;
  if (xhr.status >= 200 && xhr.status < 300) return xhr.response;
  if (xhr.getResponseHeader("virtgpud-access")) throw new AccessError(await reasonOf(xhr), xhr.status === UNAUTHORIZED);
  // Only this header shows that the token was refused, since a proxy with a login of its own gives the same status.
  if (!xhr.getResponseHeader("virtgpud-token")) throw new Error(await reasonOf(xhr));
  setToken("");
  throw new TokenError();
}

/**
 * Why a request has failed, in words for the user.
 * @param {XMLHttpRequest} xhr
 * @returns {Promise<string>}
 */
async function reasonOf({ status, response }) {
  if (status === CONTENT_TOO_LARGE) return "it is too large for virtgpud, or for a proxy on the way";
  if (response?.type === "application/json") return JSON.parse(await response.text()).error;
  if (response?.type.startsWith("text/plain")) return response.text();
  return status === 0 || status >= BAD_GATEWAY ? NO_ANSWER : `a proxy has answered with the status ${status}`;
}

setToken(new URLSearchParams(location.search).get("token") ?? storedToken.value ?? "");
setInAddress("token", null);
