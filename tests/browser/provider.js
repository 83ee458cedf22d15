// An OpenID provider for the gateway's tests. It prints its address, and reads the gateway's from stdin.
// Any password logs in. The name `kim` has a verified address and is in the group ops; others have neither.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { createInterface } from "node:readline";
import Provider from "oidc-provider";

const server = createServer({ cert: readFileSync("provider.pem"), key: readFileSync("provider.key") });
await once(server.listen(0, "127.0.0.1"), "listening");
const issuer = `https://localhost:${server.address().port}`;
console.log(issuer);
const [gateway] = await once(createInterface({ input: process.stdin }), "line");

const provider = new Provider(issuer, {
  clients: [{ client_id: "vms", client_secret: "the secret", redirect_uris: [`${gateway}openid/callback`] }],
  claims: { email: ["email", "email_verified"], profile: ["groups"] },
  pkce: { required: () => true },
  findAccount: (_, name) => ({
    accountId: name,
    claims: () => ({
      sub: name,
      email: "kim@example.org",
      email_verified: name === "kim",
      groups: name === "kim" ? ["ops"] : [],
    }),
  }),
});
const answer = provider.callback();
server.on("request", (request, response) => {
  // Its login page would fetch a font from the internet.
  response.setHeader("content-security-policy", "default-src 'self' 'unsafe-inline'");
  answer(request, response);
});
console.log("ready");
