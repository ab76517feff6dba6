// Usage: JWK. An OpenID provider on loopback; it prints its issuer. Tests change `world` by posting to /world.
import { createServer } from "node:http";
import { json, text } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";
import Provider from "oidc-provider";

const world = {
  accounts: {}, failing: null, failingStatus: 500, failingHeaders: {}, idToken: null,
  givesRefreshTokens: true, renewalSeconds: 0,
};
const server = createServer();
await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
// Another name than the host's, so that a browser treats the two as different sites.
const issuer = `http://localhost:${server.address().port}`;

const provider = new Provider(issuer, {
  jwks: { keys: [JSON.parse(process.argv[2])] },
  cookies: { keys: ["test"] },
  claims: { email: ["email", "email_verified"], profile: ["name"], groups: ["groups"] },
  features: { devInteractions: { enabled: false }, registration: { enabled: true } },
  pkce: { required: () => true },
  rotateRefreshToken: true,
  issueRefreshToken: (ctx, client, code) => world.givesRefreshTokens && code.scopes.has("offline_access"),
  findAccount: (ctx, sub) =>
    world.accounts[sub] ? { accountId: sub, claims: () => ({ sub, ...world.accounts[sub] }) } : undefined,
});

provider.use(async (ctx, next) => {
  if (ctx.path === "/world") {
    const { accounts, ...rest } = await json(ctx.req);
    Object.assign(Object.assign(world, rest).accounts, accounts);
    ctx.status = 204;
  } else if (ctx.path === world.failing) {
    ctx.status = world.failingStatus;
    ctx.set(world.failingHeaders);
  } else if (ctx.path.startsWith("/interaction/")) {
    await interact(ctx);
  } else {
    await next();
    if (ctx.path === "/token") await setTimeout(1000 * world.renewalSeconds);
    if (world.idToken && ctx.body?.id_token) ctx.body.id_token = world.idToken;
  }
});

// The provider's own development pages load a font from the internet.
async function interact(ctx) {
  const { params } = await provider.interactionDetails(ctx.req, ctx.res);
  if (ctx.method === "GET") {
    ctx.body = '<!doctype html><form method="post"><input name="login"><button>Sign in</button></form>';
    return;
  }
  const accountId = new URLSearchParams(await text(ctx.req)).get("login");
  let result = { error: "access_denied", error_description: `No account is called ${accountId}` };
  if (world.accounts[accountId]) {
    const grant = new provider.Grant({ accountId, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    result = { login: { accountId }, consent: { grantId: await grant.save() } };
  }
  ctx.status = 303;
  ctx.redirect(await provider.interactionResult(ctx.req, ctx.res, result));
}

server.on("request", provider.callback());
console.log(`issuer ${issuer}`);
