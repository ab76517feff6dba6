// Drives one tool call to its end with the official tasks client, and prints what it saw as JSON.
// Arguments: the URL, a token and the tool's name.

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { createTaskSessionFromClient, resultFromTaskOutcome } from "@modelcontextprotocol/ext-tasks/client";

const [url, token, tool] = process.argv.slice(2);
const protocolVersion = "2026-07-28";
const clientInfo = { name: "test", version: "1" };
const clientCapabilities = { elicitation: {} };
const authorization = { Authorization: `Bearer ${token}` };
const methods = [];
const questions = [];

// The package leaves it to its user to send the extension's requests.
async function rawDispatch(request, options) {
  methods.push(request.method);
  const response = await fetch(url, {
    method: "POST",
    headers: {
      ...authorization,
      "content-type": "application/json",
      accept: "application/json",
      "mcp-protocol-version": protocolVersion,
      "mcp-method": request.method,
      "mcp-name": request.params.taskId ?? request.params.name,
    },
    body: JSON.stringify({ jsonrpc: "2.0", id: methods.length, ...request }),
    signal: options?.signal,
  });
  const { result, error } = await response.json();
  return error ? { kind: "error", error } : { kind: "result", result };
}

const client = new Client(clientInfo, { capabilities: clientCapabilities, versionNegotiation: { mode: "auto" } });
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: authorization } }));
const session = createTaskSessionFromClient(client, {
  endpointId: url,
  rawDispatch,
  v2RequestFraming: { protocolVersion, clientInfo, clientCapabilities },
  onInputRequest: async (request) => {
    questions.push(request.params.message);
    return { action: "accept", content: { value: `answer ${questions.length}` } };
  },
});
const execution = await session.callTool(tool, {});
const { outcome } = await execution.settle();
console.log(JSON.stringify({ result: resultFromTaskOutcome(outcome), methods, questions }));
await session.close();
await client.close();
