// Drives one HttpAgent through the runs given as JSON, and prints what it holds after each.
import { HttpAgent } from "@ag-ui/client";

const [url, threadId, runs] = process.argv.slice(2);
const headers = { Authorization: `Bearer ${process.env.KEY}` };
const open = () => new HttpAgent({ url, threadId, headers });

let agent = open();
const seen = [];
for (const { reload, ...parameters } of JSON.parse(runs)) {
  if (reload) agent = open();
  let error = null;
  const { result } = await agent.runAgent(parameters, {
    onRunErrorEvent: ({ event }) => void (error = event.code),
  });
  const { pendingInterrupts: pending, messages, state } = agent;
  seen.push(structuredClone({ error, result, pending, messages, state }));
}
console.log(JSON.stringify(seen));
