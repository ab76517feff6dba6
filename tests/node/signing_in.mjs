// Usage: PACKAGE URL [DOCUMENT]. The same conversation as tests/clients/signing_in.py, with an official TypeScript client.
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";

const [name, url, clientMetadataUrl] = process.argv.slice(2);
const modules = name === "sdk" ? ["index", "streamableHttp"].map((m) => `sdk/client/${m}.js`) : [name];
const { Client, StreamableHTTPClientTransport } = Object.assign(
  {},
  ...(await Promise.all(modules.map((module) => import(`@modelcontextprotocol/${module}`)))),
);

const listener = createServer((request, response) => response.end("Signed in")).listen(0, "127.0.0.1");
await once(listener, "listening");
const redirectUrl = `http://127.0.0.1:${listener.address().port}/callback`;

const kept = {};
const authProvider = {
  redirectUrl,
  clientMetadataUrl,
  clientMetadata: { client_name: "TypeScript", redirect_uris: [redirectUrl] },
  redirectToAuthorization: (page) => console.log(`open ${page}`),
  invalidateCredentials: () => delete kept.tokens,
};
for (const item of ["clientInformation", "tokens", "codeVerifier", "discoveryState"]) {
  authProvider[item] = () => kept[item];
  authProvider[`save${item[0].toUpperCase()}${item.slice(1)}`] = (value) => void (kept[item] = value);
}

// The first attempt ends by asking for a browser.
const transport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
const [first, redirected] = [transport(), once(listener, "request")];
await new Client({ name, version: "1" }).connect(first).catch(console.error);
const answer = new URL((await redirected)[0].url, redirectUrl).searchParams;
await first.finishAuth(name === "sdk" ? answer.get("code") : answer);
const client = new Client({ name, version: "1" });
await client.connect(transport());

const call = () =>
  client.callTool({ name: "whoami", arguments: {} }).then((r) => console.log(`answer ${r.content[0].text}`), console.error);
await call();
for await (const _ of createInterface({ input: process.stdin })) await call();
process.exit();
