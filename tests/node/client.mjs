// Uses the specimen plugin through an official TypeScript client, and prints what it saw as JSON.
// Arguments: the mode (modern, legacy or 1.x), then a URL and a token, or else a command to run.

const [mode, ...target] = process.argv.slice(2);
const isFirst = mode === "1.x";
const modules = isFirst
  ? ["sdk/client/index.js", "sdk/client/streamableHttp.js", "sdk/client/stdio.js", "sdk/types.js"]
  : ["client", "client/stdio"];
const sdk = Object.assign({}, ...(await Promise.all(modules.map((name) => import(`@modelcontextprotocol/${name}`)))));

const answers = [
  ["elicitation/create", sdk.ElicitRequestSchema, { action: "accept", content: { value: "Ada" } }],
  [
    "sampling/createMessage",
    sdk.CreateMessageRequestSchema,
    { role: "assistant", model: "m", content: { type: "text", text: "a poem" } },
  ],
  ["roots/list", sdk.ListRootsRequestSchema, { roots: [{ uri: "file:///home" }] }],
];

async function connect(canAnswer) {
  const transport = target[0].startsWith("http")
    ? new sdk.StreamableHTTPClientTransport(new URL(target[0]), {
        requestInit: { headers: { Authorization: `Bearer ${target[1]}` } },
      })
    : new sdk.StdioClientTransport({ command: target[0], args: target.slice(1), env: process.env });
  const client = new sdk.Client(
    { name: "test", version: "1" },
    {
      capabilities: canAnswer ? { elicitation: {}, sampling: {}, roots: {} } : {},
      versionNegotiation: { mode: mode === "modern" ? "auto" : "legacy" },
    },
  );
  for (const [method, schema, answer] of canAnswer ? answers : []) {
    client.setRequestHandler(isFirst ? schema : method, () => answer);
  }
  if (isFirst) {
    // 1.x tells only its transport which revision was agreed.
    const tell = transport.setProtocolVersion?.bind(transport);
    transport.setProtocolVersion = (revision) => {
      client.getNegotiatedProtocolVersion = () => revision;
      tell?.(revision);
    };
  }
  await client.connect(transport);
  return client;
}

function call(client, name, args = {}, options = {}) {
  return client.callTool({ name, arguments: args }, ...(isFirst ? [undefined, options] : [options]));
}

const seen = {};
const key = crypto.randomUUID();
const progressed = Promise.withResolvers();

let client = await connect(true);
seen.revision = client.getNegotiatedProtocolVersion();
seen.tools = await client.listTools();
seen.resources = await client.listResources();
seen.add = await call(client, "add", { a: 1, b: 2 });
seen.squares = await call(client, "squares", { up_to: 2 });
seen.media = await call(client, "media");
seen.routed = await call(client, "routed", { region: "Zürich", shard: { number: 7 } });
seen.users = await client.readResource({ uri: "resource://users" });
seen.invite = await client.getPrompt({ name: "invite", arguments: { town: "Oslo" } });
const held = call(client, "hold", { key }, { onprogress: progressed.resolve });
seen.progress = await progressed.promise;
await call(client, "release", { key });
seen.hold = await held;
seen.survey = await call(client, "survey", { key: "k" });
await client.close();

client = await connect(false);
const outcomeOf = (promise) => promise.catch(({ code }) => ({ code }));
seen.incapable = await outcomeOf(call(client, "greet", { key: "k" }));
seen.unknown = await outcomeOf(call(client, "nope"));
seen.leak = await outcomeOf(call(client, "leak"));
seen.afterwards = await outcomeOf(call(client, "add", { a: 1, b: 2 }));
await client.close();
console.log(JSON.stringify(seen));
