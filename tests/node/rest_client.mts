// The manual's calls, typed by what openapi-typescript makes of /openapi.json. The test copies this file
// beside those types, compiles it, and runs it as: node rest_client.mjs URL AGENT_KEY APPROVER_KEY
import createClient from "openapi-fetch";
import type { paths, webhooks } from "./pausemesh.js";

declare const process: { argv: string[] };
const [baseUrl, agentKey, approverKey] = process.argv.slice(2);
const withKey = (key: string) => createClient<paths>({ baseUrl, headers: { Authorization: `Bearer ${key}` } });
const [agent, approver] = [withKey(agentKey), withKey(approverKey)];

function ok<T>(reply: { data?: T; error?: { detail: string } }): T {
  if (reply.data === undefined) throw new Error(reply.error?.detail);
  return reply.data;
}

const { id } = ok(
  await agent.POST("/v1/continuations", {
    params: { header: { "Idempotency-Key": "release-42" } },
    body: { message: "Deploy billing?", action: { name: "deploy", arguments: { replicas: 2 } } },
  }),
);
const params = { path: { id } };
ok(await approver.POST("/v1/continuations/{id}/resume", { params, body: { answer: { approved: true } } }));
const { approved } = ok(await agent.GET("/v1/continuations/{id}", { params: { ...params, query: { wait: 60 } } }));
const { claim } = ok(await agent.POST("/v1/continuations/{id}/claim", { params, body: { lease: "90s" } }));
if (!claim) throw new Error("no claim");
const { work } = ok(await agent.POST("/v1/continuations/{id}/report", { params, body: { claim, outcome: "done" } }));
const again = await agent.POST("/v1/continuations/{id}/claim", { params });
const { events } = ok(await agent.GET("/v1/continuations/{id}/events", { params }));
console.log(JSON.stringify({ approved, work, again: again.error?.code, events: events.map((each) => each.type) }));

// The rest is only compiled.
export async function others() {
  await approver.POST("/v1/continuations/{id}/pin", { params, body: { if_version: 4 } });
  await approver.POST("/v1/continuations/{id}/restore", { params, body: { into: "/srv/copy" } });
  await approver.POST("/v1/continuations/{id}/steer", { params, body: { text: "Slowly." } });
  await agent.POST("/v1/continuations/{id}/cancel", { params, body: { reason: "Not needed." } });
  await agent.POST("/v1/continuations", { body: { message: "Region?", choices: ["eu", "us"], expires_in: "2h" } });
  // @ts-expect-error A report needs its claim.
  await agent.POST("/v1/continuations/{id}/report", { params, body: { outcome: "done" } });
  const page = ok(await agent.GET("/v1/continuations"));
  // @ts-expect-error The server leaves it out when it is zero.
  return page.left_out + 1;
}

type Notification = webhooks["notification"]["post"]["requestBody"]["content"]["application/json"];

export function linkOf(body: Notification): string | undefined {
  // @ts-expect-error There is no such event.
  if (body.type === "continuation.nothing") return undefined;
  return body.type === "continuation.paused" && body.data.status === "pending" ? body.data.link : undefined;
}
