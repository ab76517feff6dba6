"""npm's oidc-provider on loopback, a site for clients' documents, and a client and a browser made of plain HTTP."""

import base64
import contextlib
import hashlib
import html
import json
import queue
import re
import secrets
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import httpx
import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.operating import write_certificate
from tests.support.ports import free_port
from tests.support.programs import NODE_PROJECT, node
from tests.support.server import WAIT_SECONDS, Client, Server, merged

REDIRECT = "http://127.0.0.1/callback"
PLUGIN = """
import asyncio

@plugin.tool
async def whoami(ctx: Context) -> str:
    return " ".join([ctx.principal.id, *ctx.principal.roles])

@plugin.tool
async def wait(ctx: Context) -> None:
    ctx.progress(0)
    await asyncio.Event().wait()
"""
ROLES = {
    "staff": {"members": ["group:staff"], "scopes": ["demo"]},
    "partners": {"members": ["email:*@partner.test"], "tools": ["demo/whoami"]},
}
BROWSER_OPTIONS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Chromium draws each window's toolbar in a process of its own, which takes most of a new browser context's time.
_UNUSED = "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI,WebUIReloadButton,"
_UNUSED += "PreloadTopChromeWebUI,SpareRendererForSitePerProcess,"
# Only the last --disable-features counts, so this repeats Playwright's own.
_UNUSED += "AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,LensOverlay,MediaRouter,"
_UNUSED += "HttpsFirstBalancedModeAutoEnable,PaintHolding,ThirdPartyStoragePartitioning,OptimizationHints,AimEnabled,"
_UNUSED += "AvoidCorsURLLoaderRestartOnRedirect,NetworkTimeServiceQuerying,PreconnectToSearch"
BROWSER_OPTIONS += ["--disable-sync", "--no-first-run", f"--disable-features={_UNUSED}"]
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # It trusts nobody, and is quick to make.


class Talker(contextlib.AbstractContextManager):
    """A program that reads lines, and prints lines that start with one of a few words."""

    def __init__(self, *command):
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._lines = queue.Queue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self._process.stdout:
            self._lines.put(line.strip())
        self._lines.put("ended")

    def say(self):
        print(file=self._process.stdin, flush=True)

    def hear(self, pattern=r"(?:open|answer|ended)\b.*"):
        while not re.fullmatch(f"{pattern}|ended", line := self._lines.get(timeout=2 * WAIT_SECONDS)):
            pass
        return line

    def wait(self):
        return self._process.wait(WAIT_SECONDS)

    def __exit__(self, *exception):
        with self._process:
            self._process.kill()
            self._reader.join()


class Provider(Talker):
    def __init__(self):
        self.key = rsa.generate_private_key(65537, 2048)
        jwk = jwt.get_algorithm_by_name("RS256").to_jwk(self.key, as_dict=True)
        del jwk["key_ops"]
        super().__init__(node(), NODE_PROJECT / "provider.mjs", json.dumps({**jwk, "kid": "only"}))
        self.issuer = self.hear("issuer .*").split()[1]

    def _post(self, path, body):
        return httpx.post(self.issuer + path, json=body, trust_env=False, verify=_TLS).raise_for_status()

    def change(self, **world):
        self._post("/world", world)

    @contextlib.contextmanager
    def changed(self, **world):
        self.change(**world)
        try:
            yield
        finally:
            self.change(
                failing=None,
                failingStatus=500,
                failingHeaders={},
                idToken=None,
                givesRefreshTokens=True,
                renewalSeconds=0,
            )

    def hire(self, **claims):
        """A new account's login."""
        login = "user" + secrets.token_hex(4)
        usual = {"name": "Test User", "email": f"{login}@example.test", "email_verified": True, "groups": ["staff"]}
        self.change(accounts={login: usual | claims})
        return login

    def register(self, redirect_uri, **metadata):
        wanted = {"redirect_uris": [redirect_uri], "grant_types": ["authorization_code", "refresh_token"]}
        application = self._post("/reg", wanted | metadata).json()
        return {name: application[name] for name in ("client_id", "client_secret")}

    def settings_for(self, base, folder):
        """Registers the host that is at `base`, and returns its configuration."""
        application = self.register(base + "/oauth/callback")
        folder.mkdir(parents=True, exist_ok=True)
        (secret := folder / "oidc-secret").write_text(application["client_secret"])
        table = {"issuer": self.issuer, "client_id": application["client_id"], "client_secret": {"file": str(secret)}}
        return {"oauth": {"enabled": True, "sign_in": table}, "roles": ROLES}


class DocumentSite(ThreadingHTTPServer):
    """Serves `replies`, each a status, headers and a body, over https. `env` makes a host trust it."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Document)
        write_certificate(folder / "site.pem", folder / "site.key")
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / "site.pem", folder / "site.key")
        self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.name = f"127.0.0.1:{self.server_port}"
        self.env = {"SSL_CERT_FILE": str(folder / "site.pem")}
        self.settings = {"oauth": {"sign_in": {"private_client_hosts": [self.name]}}}
        self.replies = {}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def publish(self, status=200, headers=(), encode=str.encode, **members):
        """The URL of a new document."""
        path = f"/{len(self.replies)}.json"
        url = f"https://{self.name}{path}"
        document = {"client_id": url, "client_name": "Documented", "redirect_uris": [REDIRECT], **members}
        self.replies[path] = status, dict(headers), encode(json.dumps(document, indent=1))
        return url


class _Document(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self.server.replies[self.path]
        self.send_response(status)
        for header in ({"Content-Length": len(body)} | headers).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def host_with_sign_in(folder, provider, config=None, env=None, base=None):
    """Not yet started. `base` is where browsers reach it, if not at its own port."""
    port = free_port()
    settings = provider.settings_for(base or f"http://127.0.0.1:{port}", folder)
    settings = merged(merged(settings, {"server": {"port": port}}), config or {})
    server = Server(folder, {"demo": PLUGIN}, settings, env)
    server.settings = settings
    return server


class Visitor(httpx.Client):
    """A browser's cookies, and what a person does on each page."""

    def __init__(self, verify=_TLS):
        super().__init__(trust_env=False, timeout=WAIT_SECONDS, verify=verify)

    def decide(self, page, decision="allow", **options):
        assert page.status_code == 200, page.text
        action, form = map(html.unescape, re.search(r'action="(.*?)".*?value="(.*?)"', page.text, re.DOTALL).groups())
        return self.post(page.url.join(action), data={"form": form, "decision": decision}, **options)

    def log_in(self, sent_on, login):
        """From the redirect to the provider, to the URL at which the provider sends the browser back."""
        assert sent_on.status_code == 303, sent_on.text
        form = self.send(sent_on.next_request, follow_redirects=True)
        return self.send(self.post(form.url, data={"login": login}).next_request).headers["location"]

    def sign_in(self, url, login):
        """The host's last response."""
        return self.get(self.log_in(self.decide(self.get(url)), login))


class Application:
    """An OAuth client of the host at `base`. Without a `client_id`, it registers."""

    def __init__(self, http, base, client_id=None, **metadata):
        self.http, self.base, self.verifier = http, base, secrets.token_urlsafe(40)
        self.identity = {"client_id": client_id}
        if client_id is None:
            usual = {"client_name": "Notes", "redirect_uris": [REDIRECT], "token_endpoint_auth_method": "none"}
            registered = http.post(base + "/oauth/register", json=usual | metadata).raise_for_status().json()
            self.identity = {name: registered[name] for name in ("client_id", "client_secret") if name in registered}

    def url(self, **changes):
        """Of the consent page. A parameter set to None is left out."""
        challenge = base64.urlsafe_b64encode(hashlib.sha256(self.verifier.encode()).digest()).decode().rstrip("=")
        usual = {"response_type": "code", "client_id": self.identity["client_id"], "redirect_uri": REDIRECT}
        usual |= {"state": "mine", "code_challenge": challenge, "code_challenge_method": "S256"}
        query = {name: value for name, value in (usual | changes).items() if value is not None}
        return f"{self.base}/oauth/authorize?{urlencode(query, doseq=True)}"

    def code_for(self, login, **changes):
        with Visitor() as visitor:
            return answer_in(visitor.sign_in(self.url(**changes), login))["code"]

    def post(self, path, **form):
        return self.http.post(self.base + path, data=self.identity | form)

    def redeem(self, code, **changes):
        usual = {"grant_type": "authorization_code", "code_verifier": self.verifier, "redirect_uri": REDIRECT}
        return self.post("/oauth/token", code=code, **usual | changes)

    def tokens_for(self, login, **changes):
        return self.redeem(self.code_for(login, **changes)).raise_for_status().json()

    def refresh(self, tokens, **changes):
        return self.post("/oauth/token", grant_type="refresh_token", refresh_token=tokens["refresh_token"], **changes)

    def calling(self, tokens, dialect="plain", path="/_mcp"):
        return Client(self.http, self.base + path, dialect, tokens["access_token"])

    def is_admitted(self, tokens, path="/_mcp"):
        return {200: True, 401: False}[self.calling(tokens, path=path).call("whoami").status_code]


def answer_in(redirect):
    assert redirect.status_code == 303, redirect.text
    return dict(httpx.URL(redirect.headers["location"]).params)


def error_of(response):
    return response.status_code, response.json().get("error")


def problem_on(page, status=400):
    """The text of a page that refuses, and leads nowhere by itself."""
    assert (page.status_code, page.headers["content-type"]) == (status, "text/html; charset=utf-8"), page.text
    assert "location" not in page.headers
    return html.unescape(page.text)
