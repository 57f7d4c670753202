// A real provider, on loopback. Its arguments: its port, and PauseMesh's address.
// Any login is taken. `cat` is in the group leads, and `eve` has not verified her address.
// `okta` and `entra` get the claims of those providers, and the client `refreshing` gets refresh tokens.
import { generateKeyPairSync } from "node:crypto";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const [port, ours] = process.argv.slice(2);
const about = (name) => ({
  email: `${name.replace(/-twin$/, "")}@example.com`,
  email_verified: name !== "eve",
  groups: groups[name] ?? (name === "cat" ? ["leads"] : []),
});
const groups = {};

function claims(name, use) {
  const { email, groups } = about(name);
  if (name === "entra") return use === "id_token" ? { email, groups, xms_edov: true, oid: "object-1" } : { email };
  if (use === "userinfo") return about(name);
  return name === "okta" ? { email, groups } : {};
}
// Their access tokens name a person by another id than their ID tokens do.
const onBehalf = { "okta-agent": { uid: "okta" }, "entra-agent": { oid: "object-1" } };

function provider(kid) {
  const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
  const robot = { client_secret: "secret", grant_types: ["client_credentials"], redirect_uris: [], response_types: [] };
  return new Provider(`http://127.0.0.1:${port}`, {
    jwks: { keys: [{ ...key, kid }] },
    cookies: { keys: ["for tests"] },
    clients: [
      { client_id: "inbox", client_secret: "s3cret +/", redirect_uris: [`${ours}/inbox/oidc/callback`] },
      {
        client_id: "refreshing",
        client_secret: "s3cret +/",
        redirect_uris: [`${ours}/inbox/oidc/callback`],
        grant_types: ["authorization_code", "refresh_token"],
      },
      ...["robot", "brief", "stranger", ...Object.keys(onBehalf)].map((client_id) => ({ client_id, ...robot })),
    ],
    pkce: { required: () => true },
    claims: { openid: ["sub", "oid"], email: ["email", "email_verified", "xms_edov"], groups: ["groups"] },
    conformIdTokenClaims: false,
    findAccount: (_, sub) => ({ accountId: sub, claims: (use) => ({ sub, ...claims(sub, use) }) }),
    extraTokenClaims: (_, token) => (token.accountId ? about(token.accountId) : onBehalf[token.clientId]),
    issueRefreshToken: (_, client) => client.clientId === "refreshing",
    rotateRefreshToken: true,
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
let isDown = false;
createServer((request, response) => {
  const { pathname, searchParams: given } = new URL(request.url, ours);
  if (pathname === "/rotate") serve = provider(`key-${Date.now()}`);
  else if (pathname === "/groups") groups[given.get("name")] = given.getAll("group");
  else if (pathname === "/down") isDown = given.get("is") === "true";
  else if (isDown) response.statusCode = 503;
  else return serve(request, response);
  response.end();
}).listen(port, "127.0.0.1", () => console.log("listening"));
