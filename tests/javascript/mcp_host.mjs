// Calls tools as a host does, with both generations of the official client.
import * as v2 from "@modelcontextprotocol/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const url = new URL("/mcp", process.env.PIECEWORK_URL);
const requestInit = { headers: { Authorization: `Bearer ${process.env.PIECEWORK_API_KEY}` } };
const host = { name: "host", version: "1" };
const call = JSON.parse(process.argv[2]);
const seen = { warnings: [], results: [] };
console.warn = (...words) => seen.warnings.push(words.join(" "));

const older = new Client(host);
await older.connect(new StreamableHTTPClientTransport(url, { requestInit }));
const newer = new v2.Client(host, { versionNegotiation: { mode: "auto" } });
await newer.connect(new v2.StreamableHTTPClientTransport(url, { requestInit }));
seen.revision = newer.getNegotiatedProtocolVersion();

for (const client of [older, newer]) {
  await client.listTools();
  seen.results.push(await client.callTool(call));
}
for await (const message of older.experimental.tasks.callToolStream(call)) {
  if (message.type === "error") throw message.error;
  if (message.type === "taskCreated") seen.handle = message.task.taskId;
  if (message.type === "result") seen.results.push(message.result);
}
await Promise.all([older.close(), newer.close()]);
console.log(JSON.stringify(seen));
