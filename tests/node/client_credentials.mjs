// Usage: PACKAGE URL ISSUER ID SECRET. Calls `whoami` once for each line of input, and prints the answer and the token.
import { createInterface } from "node:readline";

const [name, url, expectedIssuer, clientId, clientSecret] = process.argv.slice(2);
const modules = name === "sdk" ? ["index", "streamableHttp", "auth-extensions"].map((m) => `sdk/client/${m}.js`) : [name];
const { Client, StreamableHTTPClientTransport, ClientCredentialsProvider } = Object.assign(
  {},
  ...(await Promise.all(modules.map((module) => import(`@modelcontextprotocol/${module}`)))),
);

const authProvider = new ClientCredentialsProvider({ clientId, clientSecret, expectedIssuer });
const client = new Client({ name: "test", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(url), { authProvider }));
for await (const _ of createInterface({ input: process.stdin })) {
  const result = await client.callTool({ name: "whoami", arguments: {} });
  console.log(result.content[0].text, authProvider.tokens().access_token);
}
await client.close();
