// Does what client.py does, through the official TypeScript client, 1.x or 2.x.

import { createRequire } from "node:module";
import { json } from "node:stream/consumers";

// The clients are those of tests/node, not whichever versions the servers here depend on.
const require = createRequire(new URL("../node/", import.meta.url));
const modules =
  process.argv[2] === "1.x"
    ? ["sdk/client/index.js", "sdk/client/streamableHttp.js", "sdk/client/stdio.js"]
    : ["client", "client/stdio"];
const sdk = Object.assign({}, ...modules.map((name) => require(`@modelcontextprotocol/${name}`)));

// 2.x prints notes with console.debug, and standard output is for the answers.
console.debug = console.error;

const senders = {
  "tools/list": "listTools",
  "resources/list": "listResources",
  "resources/templates/list": "listResourceTemplates",
  "prompts/list": "listPrompts",
  "tools/call": "callTool",
  "resources/read": "readResource",
  "prompts/get": "getPrompt",
  "completion/complete": "complete",
};

async function see({ stdio, url, token, requests }) {
  const transport = stdio
    ? new sdk.StdioClientTransport(stdio)
    : new sdk.StreamableHTTPClientTransport(new URL(url), {
        requestInit: { headers: { Authorization: `Bearer ${token}` } },
      });
  const client = new sdk.Client({ name: "test", version: "1" }, { versionNegotiation: { mode: "auto" } });
  // 1.x tells only its transport which revision was agreed.
  let revision;
  const tell = transport.setProtocolVersion?.bind(transport);
  transport.setProtocolVersion = (agreed) => {
    revision = agreed;
    tell?.(agreed);
  };
  await client.connect(transport);
  const seen = { revision, instructions: client.getInstructions() ?? null, answers: [] };
  for (const [method, params] of requests) {
    const answer = client[senders[method]](params);
    seen.answers.push(await answer.catch(({ code, message }) => ({ error: { code, message } })));
  }
  await client.close();
  return seen;
}

const seen = [];
for (const visit of await json(process.stdin)) seen.push(await see(visit));
console.log(JSON.stringify(seen));
