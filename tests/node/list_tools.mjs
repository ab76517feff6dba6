// Lists tools through the TypeScript 1.x client, which refuses a whole list over one item. Arguments: a URL and a token.

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [url, token] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" });
const requestInit = { headers: { Authorization: `Bearer ${token}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
const { tools } = await client.listTools();
console.log(JSON.stringify({ names: tools.map((tool) => tool.name), instructions: client.getInstructions() }));
await client.close();
