// The login form.

import { ask } from "./api.js";
import { element, sentence } from "./dom.js";
import { sleep } from "./time.js";

const [user, password] = ["user", "password"].map((id) => element(id, HTMLInputElement));
const submit = element("submit", HTMLButtonElement);
const problem = element("login-problem");

/** How often the page asks whether a first user has been added. */
const POLL_INTERVAL = 2000;

/** Shows the ways to log in that the gateway offers. Returns whether there are users with a password. */
async function showLoginMethods() {
  /** @type {{password: boolean, openid: string | null, problem: string | null}} */
  const ways = await ask("GET", "login");
  element("password-form").hidden = !ways.password;
  element("no-way").hidden = ways.password || ways.openid !== null;
  Object.assign(element("openid"), { hidden: ways.openid === null, textContent: `Log in with ${ways.openid}` });
  if (ways.problem) problem.textContent = sentence(ways.problem);
  element("login").hidden = false;
  return ways.password;
}

/** Ends once a password has been accepted. A login at a provider loads the page anew. */
export async function logIn() {
  let hasUsers = await showLoginMethods();
  while (!hasUsers) {
    await sleep(POLL_INTERVAL);
    hasUsers = await showLoginMethods().catch(() => false);
  }
  user.focus();
  while (!(await attempt())) password.select();
  password.value = "";
  element("login").hidden = true;
}

/** Waits until the form is submitted, and returns whether the gateway has accepted it. */
async function attempt() {
  await new Promise((resolve) => (element("password-form").onsubmit = (event) => resolve(event.preventDefault())));
  submit.disabled = true;
  problem.textContent = "";
  try {
    await ask("POST", "login", { user: user.value, password: password.value });
    return true;
  } catch (error) {
    problem.textContent = sentence(error);
    return false;
  } finally {
    submit.disabled = false;
  }
}

element("openid").onclick = () => location.assign(`openid/start${location.search}`);
