"""What tests of a running service share: calls that can be held in flight, raw connections and certificates."""

import datetime
import ipaddress
import socket
import ssl
import subprocess
import threading
import time

import httpx
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from prometheus_client.parser import text_string_to_metric_families

from tests.support.server import MCPHOST, WAIT_SECONDS, Server

PLUGIN = """
import asyncio, os, time

@plugin.tool
async def hello() -> str:
    return "hello"

@plugin.tool
async def large(size: int) -> str:
    return "x" * size

@plugin.tool
async def held(ctx: Context) -> str:
    print("holding", flush=True)
    while not (ctx.data_dir / "go").exists():
        await asyncio.sleep(0.01)
    return "released"

@plugin.tool
def stuck() -> str:
    print("holding", flush=True)
    time.sleep(3600)

@plugin.tool
def broken() -> str:
    raise ValueError("the cause")

@plugin.tool
def crash() -> str:
    os._exit(3)
"""

# Its import ends when a file named `go` is beside it.
SLOW_TO_LOAD = f"""
import pathlib, time
print("holding", flush=True)
while not pathlib.Path(__file__).with_name("go").exists():
    time.sleep(0.01)
{PLUGIN}"""


def wait_until_holding(server, since=0):
    server.wait_for_log("plugin_output", since=since, line="holding")


def release(server, plugin="a"):
    (server.state / "data" / plugin / "go").touch()


def until(condition):
    """For what announces itself by no event."""
    deadline = time.monotonic() + WAIT_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


class StartingServer(Server):
    """Entering it does not wait for `ready`, so it has no `url`, and needs a fixed port to be reached."""

    def start(self, command=(*MCPHOST, "serve"), **popen):
        self.process = subprocess.Popen(command, env=self.env, stderr=subprocess.PIPE, **popen)
        self._is_logging = True
        self._reader = threading.Thread(target=self._read_log, args=(self.process.stderr,), daemon=True)
        self._reader.start()
        self.http = httpx.Client(timeout=WAIT_SECONDS, trust_env=False)
        return self


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=WAIT_SECONDS)


def with_tls(connection):
    """It trusts any certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context.wrap_socket(connection)


def read_to_end(connection):
    """Whatever arrives before the server hangs up."""
    received = bytearray()
    try:
        while chunk := connection.recv(2**20):
            received += chunk
    except ConnectionResetError:
        pass
    return bytes(received)


def metrics_of(server):
    """Each sample's value, by its name followed by its labels' values in the order of their names."""
    response = server.http.get(server.origin + "/metrics", headers=server.client().headers)
    assert response.status_code == 200
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    }


def write_certificate(certificate_file, key_file):
    """Self-signed, for 127.0.0.1."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(addresses, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    certificate_file.write_bytes(certificate.public_bytes(pem))
    key_file.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
