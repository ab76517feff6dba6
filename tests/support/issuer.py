"""An outside identity provider on loopback: it publishes keys and signs JWTs."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.server import WAIT_SECONDS

AUDIENCE = "https://mcp.example.test/_mcp"


class Issuer:
    def __init__(self):
        self.published = {}
        self.fetches = 0
        self.reply = None  # a status, headers and a body, to send in place of the keys
        self.may_answer = threading.Event()
        self.may_answer.set()
        self._signers = {}
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Keys)
        self._http.issuer = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self.add_key("first")

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.may_answer.set()
        self._http.shutdown()
        self._http.server_close()

    def entry(self, **changes):
        """For `oauth.issuers`."""
        return {"issuer": self.url, "audience": AUDIENCE, "jwks_url": self.url + "/keys", **changes}

    def add_key(self, name, algorithm="ES256", key=None, publish=True, **members):
        key = key or ec.generate_private_key(ec.SECP256R1())
        self._signers[name] = key, algorithm
        if publish:
            public = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
            self.published[name] = {**public, "kid": name, **members}

    def claims(self, **changes):
        """A claim set to None is left out."""
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": "alice", "exp": int(time.time()) + 3600, "scope": "demo"}
        return {name: value for name, value in (usual | changes).items() if value is not None}

    def token(self, key="first", header=None, **claims):
        signer, algorithm = self._signers[key]
        payload = json.dumps(self.claims(**claims)).encode()
        return jwt.PyJWS().encode(payload, signer, algorithm, {"kid": key} if header is None else header)


class _Keys(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server.issuer
        issuer.fetches += 1
        issuer.may_answer.wait(WAIT_SECONDS)
        status, headers, body = issuer.reply or (200, {}, json.dumps({"keys": [*issuer.published.values()]}).encode())
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
