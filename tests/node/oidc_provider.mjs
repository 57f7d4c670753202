// A real provider, on loopback. Its arguments: its port, and PauseMesh's address.
// Any login is taken. `cat` is in the group leads, and `eve` has not verified her address.
import { generateKeyPairSync } from "node:crypto";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const [port, ours] = process.argv.slice(2);
const about = (name) => ({
  email: `${name.replace(/-twin$/, "")}@example.com`,
  email_verified: name !== "eve",
  groups: name === "cat" ? ["leads"] : [],
});

function provider(kid) {
  const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
  const robot = { client_secret: "secret", grant_types: ["client_credentials"], redirect_uris: [], response_types: [] };
  return new Provider(`http://127.0.0.1:${port}`, {
    jwks: { keys: [{ ...key, kid }] },
    cookies: { keys: ["for tests"] },
    clients: [
      { client_id: "inbox", client_secret: "s3cret +/", redirect_uris: [`${ours}/inbox/oidc/callback`] },
      ...["robot", "brief", "stranger"].map((client_id) => ({ client_id, ...robot })),
    ],
    pkce: { required: () => true },
    claims: { email: ["email", "email_verified"], groups: ["groups"] },
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...about(sub) }) }),
    extraTokenClaims: (_, token) => token.accountId && about(token.accountId),
    ttl: { ClientCredentials: (_, token) => (token.clientId === "brief" ? 3 : 600) },
    features: {
      registration: { enabled: true },
      clientCredentials: { enabled: true },
      resourceIndicators: {
        enabled: true,
        getResourceServerInfo: (_, audience) => ({ scope: "", audience, accessTokenFormat: "jwt" }),
      },
    },
  }).callback();
}

let serve = provider("first");
createServer((request, response) => {
  if (request.url !== "/rotate") return serve(request, response);
  serve = provider(`key-${Date.now()}`);
  response.end();
}).listen(port, "127.0.0.1", () => console.log("listening"));
