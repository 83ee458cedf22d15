// Asking the gateway. `api.rs` and `logins.rs` have its side.

const DEADLINE = 60_000;

/** The gateway, or a proxy before it, has answered with an error. */
export class Refusal extends Error {
  /** @param {string} reason @param {number} status */
  constructor(reason, status) {
    super(reason);
    this.status = status;
  }
}

/**
 * Calls a route under `api/`, and returns the JSON of its answer. Throws a `Refusal` for an error status.
 * @param {string} method
 * @param {string} route
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function ask(method, route, body) {
  const answer = await fetch(`api/${route}`, {
    method,
    body: JSON.stringify(body),
    headers: { "content-type": "application/json" },
    signal: AbortSignal.timeout(DEADLINE),
  }).catch(() => null);
  if (!answer) throw new Error("the gateway does not answer");
  const content = await answer.json().catch(() => null);
  if (answer.ok) return content;
  throw new Refusal(content?.error ?? `a proxy has answered with the status ${answer.status}`, answer.status);
}

/** The relative address of a machine's console. @param {string} name */
export const consoleOf = (name) => `m/${encodeURIComponent(name)}/`;
