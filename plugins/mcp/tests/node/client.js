// `client.js PACKAGE URL` lists the tools with an official client, which compiles their output
// schemas, then makes the calls [[name, arguments], ...] on its stdin. It prints both as JSON.
import { json } from "node:stream/consumers";

const [name, url] = process.argv.slice(2);
const modules = name === "sdk" ? ["sdk/client/index.js", "sdk/client/streamableHttp.js"] : [name];
const { Client, StreamableHTTPClientTransport } = Object.assign(
  {},
  ...(await Promise.all(modules.map((module) => import(`@modelcontextprotocol/${module}`)))),
);

const client = new Client({ name: "test", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(url)));
const { tools } = await client.listTools();
const results = [];
for (const [tool, input] of await json(process.stdin)) {
  const call = client.callTool({ name: tool, arguments: input });
  results.push(await call.catch((error) => ({ thrown: error.message })));
}
await client.close();
console.log(JSON.stringify({ tools, results }));
