// The login form.

import { callApi } from "./api.js";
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
  const methods = await callApi("GET", "login");
  element("password-form").hidden = !methods.password;
  element("no-way").hidden = methods.password || methods.openid !== null;
  Object.assign(element("openid"), { hidden: methods.openid === null, textContent: `Log in with ${methods.openid}` });
  if (methods.problem) problem.textContent = sentence(methods.problem);
  element("login").hidden = false;
  return methods.password;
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
    await callApi("POST", "login", { user: user.value, password: password.value });
    return true;
  } catch (error) {
    problem.textContent = sentence(error);
    return false;
  } finally {
    submit.disabled = false;
  }
}

element("openid").onclick = () => location.assign(`openid/start${location.search}`);
