// Calls to the gateway's API, which `api.rs` and `logins.rs` serve.

const REQUEST_TIMEOUT = 60_000;

/** The gateway, or a proxy before it, has answered with an error. */
export class HttpError extends Error {
  /** @param {string} reason @param {number} status */
  constructor(reason, status) {
    super(reason);
    this.status = status;
  }
}

/**
 * Calls a route under `api/`, and returns the JSON of its answer. Throws an `HttpError` for an error status.
 * @param {string} method
 * @param {string} route
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function callApi(method, route, body) {
  const response = await fetch(`api/${route}`, {
    method,
    body: JSON.stringify(body),
    headers: { "content-type": "application/json" },
    signal: AbortSignal.timeout(REQUEST_TIMEOUT),
  }).catch(() => null);
  if (!response) throw new Error("the gateway does not answer");
  const content = await response.json().catch(() => null);
  if (response.ok) return content;
  throw new HttpError(content?.error ?? `a proxy has answered with the status ${response.status}`, response.status);
}

/** The relative address of a machine's console. @param {string} name */
export const consoleUrl = (name) => `m/${encodeURIComponent(name)}/`;
