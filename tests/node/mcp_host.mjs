// A host on the official TypeScript clients: node mcp_host.mjs URL REVISION, with the key in HOST_KEY.
// It prints what it saw as JSON, for the test to judge.
const [url, revision] = process.argv.slice(2);
const info = { name: "typescript-host", version: "1" };
const capabilities = { elicitation: {} };
const http = { requestInit: { headers: { Authorization: `Bearer ${process.env.HOST_KEY}` } } };

const forms = [];
const replies = [];
function person({ params }) {
  forms.push(params);
  return replies.shift();
}

async function connectOlder() {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { StreamableHTTPClientTransport } = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
  const { ElicitRequestSchema } = await import("@modelcontextprotocol/sdk/types.js");
  const client = new Client(info, { capabilities });
  client.setRequestHandler(ElicitRequestSchema, person);
  const transport = new StreamableHTTPClientTransport(new URL(url), http);
  // This client always offers its newest revision.
  const send = transport.send.bind(transport);
  transport.send = (message, options) => {
    if (message.method === "initialize") message.params.protocolVersion = revision;
    return send(message, options);
  };
  await client.connect(transport);
  return [client, transport.protocolVersion];
}

async function connectModern() {
  const { Client, StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client");
  const client = new Client(info, { capabilities, versionNegotiation: { mode: "auto" } });
  client.setRequestHandler("elicitation/create", person);
  await client.connect(new StreamableHTTPClientTransport(new URL(url), http));
  return [client, client.getNegotiatedProtocolVersion()];
}

const [client, negotiated] = await (revision < "2026" ? connectOlder() : connectModern());
// Once it has listed the tools, a client checks every result against its output schema.
const tools = (await client.listTools()).tools.map((tool) => tool.name);

async function call(name, args, reply) {
  if (reply) replies.push(reply);
  return (await client.callTool({ name, arguments: args })).structuredContent;
}

const accept = (content) => ({ action: "accept", content });
const action = { name: "deploy", arguments: { replicas: 2 } };

const chosen = await call("pause", { message: "Region?", choices: ["eu", "us"] }, accept({ answer: "us" }));
const declined = await call("pause", { message: "Deploy?", action }, { action: "decline" });
const { id } = declined;
const selfApproved = await call("resume", { id, answer: { approved: true } });
const approved = await call("resume", { id }, accept({ decision: "approve" }));
const { claim } = await call("claim", { id, action });
const reported = await call("report", { id, claim, outcome: "done" });
const unasked = await call("pause", { message: "Ticket?", ask: false });
await call("resume", { id: unasked.id, token: unasked.token, answer: "123" });
const waited = await call("wait", { id: unasked.id });
await client.close();

console.log(
  JSON.stringify({ negotiated, tools, forms, chosen, declined, selfApproved, approved, reported, waited }),
);
