"""A service that knows people by their tokens, a host with a plugin of each kind for it, and a person at that host."""

import json
import re
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import httpx

from tests.support.server import Client, merged, reply_of
from tests.support.sign_in import Application, Visitor, host_with_sign_in

LISTING_KEY = "the-operators-listing-key"
NATIVE = """
@plugin.tool
def native_token(ctx: Context) -> str:
    return ctx.account.token

@plugin.tool
def native_refused(ctx: Context) -> None:
    with (ctx.data_dir / ctx.account.id).open("a") as runs:
        runs.write("ran ")
    raise AccountRefused

@plugin.tool
def native_leak(ctx: Context, is_for_caller: bool) -> None:
    print("printing", ctx.account.token, flush=True)
    ctx.log.info("logging", headers=ctx.account.headers)
    ctx.progress(1, message=f"sending {ctx.account.token}")
    ctx.notify({"sent": ctx.account.headers})
    raise (ToolError if is_for_caller else RuntimeError)(f"bad token {ctx.account.token}")
"""


class Service(ThreadingHTTPServer):
    """A REST API, and at /mcp a server of the session era. A key is `key-of-NAME`; other tokens are the provider's."""

    def __init__(self, provider):
        super().__init__(("127.0.0.1", 0), _Request)
        self.url, self.provider = f"http://127.0.0.1:{self.server_port}", provider
        self.http = httpx.Client(trust_env=False, verify=False)
        self.requests = []  # each with its path or MCP method, token, session and headers
        self.refused = set()  # tokens, and the names of people
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
        self.http.close()

    def name_of(self, token):
        if token == LISTING_KEY or token.startswith("key-of-"):
            return token.removeprefix("key-of-")
        reply = self.http.get(self.provider.issuer + "/me", headers={"Authorization": f"Bearer {token or 'none'}"})
        return reply.json().get("sub")

    def seen(self, name, what):
        return [each for each in self.requests if (each["name"], each["what"]) == (name, what)]

    def description(self):
        paths = {"/me": {"get": {"operationId": "me"}}, "/orders": {"post": {"operationId": "order"}}}
        keys = {"query": {"type": "apiKey", "in": "query", "name": "api_key"}}
        keys["cookie"] = {"type": "apiKey", "in": "cookie", "name": "sid"}
        return {"openapi": "3.1.0", "paths": paths, "components": {"securitySchemes": keys}}


class _Request(BaseHTTPRequestHandler):
    def do_POST(self):
        service, url = self.server, urlsplit(self.path)
        message = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        token = parse_qs(url.query).get("api_key", [self.headers.get("Authorization", "").removeprefix("Bearer ")])[0]
        token = token or self.headers.get("Cookie", "").removeprefix("sid=")
        name, session = service.name_of(token), self.headers.get("Mcp-Session-Id")
        what = message.get("method", url.path)
        service.requests.append(
            {"what": what, "name": name, "token": token, "session": session, "headers": self.headers}
        )
        if not name or url.path == "/receipt" or service.refused & {name, token}:
            self._answer(401, {"error": f"bad token {token}"})
        elif what == "tools/call" and name == "guest":
            self._answer(403, {})
        elif url.path == "/orders":
            self._answer(303, {}, Location="/receipt")
        elif url.path == "/me":
            self._answer(200, {"name": name})
        elif self.command != "POST" or what == "server/discover":
            self._answer(405, {})
        elif "id" not in message:
            self._answer(202, {})
        elif what == "initialize":
            hello = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}, "resources": {"subscribe": True}}}
            self._answer(200, {"id": message["id"], "result": hello}, **{"Mcp-Session-Id": secrets.token_hex(8)})
        else:
            result = {"content": [{"type": "text", "text": name}], "contents": [{"uri": "note://a", "text": name}]}
            result |= {"tools": [{"name": "me", "inputSchema": {"type": "object"}}]}
            result |= {"resources": [{"name": "a", "uri": "note://a"}]}
            self._answer(200, {"id": message["id"], "result": result})

    do_GET = do_DELETE = do_POST

    def _answer(self, status, body, **headers):
        data = json.dumps({"jsonrpc": "2.0", **body} if "id" in body else body).encode()
        self.send_response(status)
        for header in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


def host_with_accounts(folder, provider, service, wiki=None, config=None, env=None):
    """Not yet started. `wiki` is another host, to serve as a remote server that is discovered."""
    server = host_with_sign_in(folder, provider, config, env)
    base = f"http://127.0.0.1:{server.settings['server']['port']}"

    def oauth(plugin, method):
        client = provider.register(f"{base}/accounts/{plugin}/callback", token_endpoint_auth_method=method)
        urls = {"authorization_url": provider.issuer + "/auth", "token_url": provider.issuer + "/token"}
        return client | urls | {"scopes": ["openid", "offline_access"]}

    (description := folder / "api.json").write_text(json.dumps(service.description()))
    api = {"openapi": str(description), "url": service.url}
    listing = {"headers": {"Authorization": f"Bearer {LISTING_KEY}"}}
    tables = {
        "shop": api | listing | {"oauth": oauth("shop", "client_secret_basic"), "call_headers": {"X-Version": "2"}},
        "keyed": api | {"key": {"header": "api_key", "help": "Find it under <Settings>."}},
        "baked": api | {"key": {"header": "sid"}},
        "old": listing | {"url": service.url + "/mcp", "key": {}},
        "native": {"path": str(server.write_plugin("native", NATIVE)), "oauth": oauth("native", "client_secret_post")},
    }
    if wiki:
        tables["wiki"] = {"url": wiki.url, "headers": {"Authorization": f"Bearer {wiki.env['MCP_TOKEN']}"}}
    for name, table in tables.items():
        table |= {"auth": "per-user", "prefix": "" if name == "native" else f"{name}_"}
    roles = {"staff": {"scopes": list(tables)}, "partners": {"tools": ["keyed/*"]}}
    server.settings = merged(server.settings, {"plugins": tables, "roles": roles})
    server.configure({}, server.settings)
    return server


class Employee(Visitor):
    """Somebody who has signed in to `server`, and their browser."""

    def __init__(self, server, provider, **claims):
        super().__init__()
        self.server, self.login = server, provider.hire(**claims)
        self.email = claims.get("email", f"{self.login}@example.test")
        self.key = f"key-of-{self.login}"
        self.token = Application(server.http, server.origin).tokens_for(self.login)["access_token"]

    def client(self, dialect="stateless", url=None, **options):
        return Client(self.server.http, url or self.server.url, dialect, self.token, **options)

    def error_of(self, tool, client=None, **arguments):
        result = reply_of((client or self.client()).call(tool, **arguments))["result"]
        assert result.get("isError"), result
        return result["content"][0]["text"]

    def link_from(self, tool, client=None):
        return re.search(r"http\S+$", self.error_of(tool, client))[0]

    def onward(self, response, until=None):
        """Follows redirects, logs in and allows. Returns the first other page, or the URL that has `until` in it."""
        while True:
            if response.next_request:
                if until and until in response.next_request.url.path:
                    return response.next_request.url
                response = self.send(response.next_request)
            elif 'name="login"' in response.text:
                response = self.post(response.url, data={"login": self.login})
            elif 'value="allow"' in response.text:
                response = self.decide(response)
            else:
                return response

    def open(self, url):
        return self.onward(self.get(url))

    def submit(self, page, **fields):
        action, form = re.search(r'action="(.*?)".*?value="(.*?)"', page.text, re.DOTALL).groups()
        return self.post(page.url.join(action), data={"form": form} | fields)

    def connect(self, plugin_or_link):
        link = plugin_or_link if "/" in plugin_or_link else f"{self.server.origin}/accounts/{plugin_or_link}"
        page = self.onward(self.submit(self.open(link), key=self.key))
        assert "account is connected" in page.text, page.text
        return page
