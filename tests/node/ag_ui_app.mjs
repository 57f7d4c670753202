// One HttpAgent at the URL given. Each line of input is a run, and each line of output what followed it.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

let agent = new HttpAgent({ url: process.argv[2] });
for await (const line of createInterface({ input: process.stdin })) {
  const { say, headers, reload, ...parameters } = JSON.parse(line);
  if (reload) agent = new HttpAgent({ url: agent.url, threadId: agent.threadId, initialMessages: agent.messages });
  if (say) agent.addMessage({ id: crypto.randomUUID(), role: "user", content: say });
  agent.headers = headers;
  let error = null;
  const { result } = await agent.runAgent(parameters, { onRunErrorEvent: ({ event }) => void (error = event) });
  const { pendingInterrupts: pending, messages, threadId } = agent;
  console.log(JSON.stringify({ error, result: result ?? null, pending, messages, threadId }));
}
