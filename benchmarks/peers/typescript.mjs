// The official TypeScript SDK on plain node:http, with JSON replies. Schemas are built once, not for each request.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { NodeStreamableHTTPServerTransport, toNodeHandler } from "@modelcontextprotocol/node";
import { McpServer, createMcpHandler } from "@modelcontextprotocol/server";
import { z } from "zod";

const [workload, mode, port] = process.argv.slice(2);
const text = (value) => ({ content: [{ type: "text", text: String(value) }] });
const row = z.object({ id: z.number().int(), name: z.string(), price: z.number(), active: z.boolean() });
const add = { description: "Add two numbers.", inputSchema: z.object({ a: z.number().int(), b: z.number().int() }) };
const total = { inputSchema: z.object({ rows: z.array(row) }) };
const makeRows = { inputSchema: z.object({ count: z.number().int() }), outputSchema: z.object({ result: z.array(row) }) };

function build() {
  const server = new McpServer({ name: "bench", version: "1" });
  if (workload === "small") {
    server.registerTool("add", add, async ({ a, b }) => text(a + b));
    server.registerTool("add_sync", add, ({ a, b }) => text(a + b));
  } else if (workload === "large") {
    server.registerTool("total", total, async ({ rows }) => text(rows.reduce((sum, each) => sum + each.id, 0)));
    for (const name of ["make_rows", "make_dicts"]) {
      server.registerTool(name, makeRows, async ({ count }) => {
        const result = Array.from({ length: count }, (_, id) => ({ id, name: `row ${id}`, price: id / 4, active: id % 2 === 0 }));
        return { ...text(JSON.stringify(result)), structuredContent: { result } };
      });
    }
    server.registerResource("document", "bench://document", {}, async (uri) => ({
      contents: [{ uri: uri.href, text: 'A line of "text", forty bytes in length\n'.repeat(25000) + "THE END" }],
    }));
  } else {
    for (let index = 0; index < 500; index++) server.registerTool(`tool_${index}`, add, async ({ a, b }) => text(a + b));
  }
  return server;
}

const sessions = new Map();
const stateless = toNodeHandler(createMcpHandler(build, { responseMode: "json" }));

async function transportFor(request) {
  const known = sessions.get(request.headers["mcp-session-id"]);
  if (known) return known;
  const transport = new NodeStreamableHTTPServerTransport({
    enableJsonResponse: true,
    sessionIdGenerator: mode === "session" ? randomUUID : undefined,
    onsessioninitialized: (id) => sessions.set(id, transport),
  });
  await build().connect(transport);
  return transport;
}

createServer((request, response) => {
  const chunks = [];
  request.on("data", (chunk) => chunks.push(chunk)).on("end", async () => {
    const body = JSON.parse(Buffer.concat(chunks));
    if (request.headers["mcp-method"]) await stateless(request, response, body);
    else await (await transportFor(request)).handleRequest(request, response, body);
  });
}).listen(Number(port), "127.0.0.1");
