"""Ordinary plugins work unchanged in the sandbox."""

import datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.sandbox import probes, run
from tests.support.server import Server

ORDINARY = {
    "a module beside it": "import neighbour; result = neighbour.ANSWER",
    "a package beside it": "from toolkit.part import ANSWER as result",
    "a file beside it": "result = Path(__file__).with_name('answer.txt').read_text()",
    "installed libraries": "import decimal, tornado.web, importlib.metadata as m; m.version('tornado'); result = 49",
    "name lookup": "socket.getaddrinfo('localhost', 80); result = 49",
    "system configuration": """
for name in ('resolv.conf', 'hosts', 'nsswitch.conf', 'passwd', 'localtime'):
    if os.access(f'/etc/{name}', os.R_OK):
        open(f'/etc/{name}', 'rb').close()
ssl.create_default_context(), open('/dev/urandom', 'rb').read(1)
result = 49
""",
    "TLS": """
import threading
context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
context.load_cert_chain('localhost.pem')
listener = context.wrap_socket(socket.create_server(('127.0.0.1', 0)), server_side=True)
threading.Thread(target=lambda: listener.accept()[0].sendall(b'49')).start()
client = ssl.create_default_context(cafile='localhost.pem')
connection = client.wrap_socket(socket.create_connection(listener.getsockname()), server_hostname='localhost')
result = connection.recv(2).decode()
""",
    "a shell": "result = int(subprocess.check_output('f=$(mktemp); echo 49 > $f; cat $f 2> /dev/null', shell=True))",
    "another Python": "result = int(subprocess.check_output([sys.executable, '-c', 'import ssl; print(49)']))",
    "a signal to a child": "child = subprocess.Popen(['sleep', '60']); child.terminate(); result = 34 - child.wait()",
    **{
        f"multiprocessing by {method}": f"""
with multiprocessing.get_context('{method}').Pool(2) as pool:
    result = pool.apply_async(square, [7]).get(20)
"""
        for method in ("fork", "spawn")
    },
    "shared memory": """
from multiprocessing.shared_memory import SharedMemory
block = SharedMemory(create=True, size=1); block.buf[0] = 49
result = block.buf[0] * multiprocessing.Value('i', 1).value
block.close(); block.unlink()
""",
    "SQLite": """
database = sqlite3.connect(data / 'db')
database.executescript('pragma journal_mode = wal; create table t as select 49; create temp table u (a); vacuum')
result = database.execute('select * from t').fetchone()[0]
""",
    "asyncio": """
async def main():
    child = await asyncio.create_subprocess_exec('echo', '49', stdout=subprocess.PIPE)
    return await asyncio.to_thread(int, (await child.communicate())[0])
result = asyncio.run(main())
""",
}


def self_signed():
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = certificate.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private + certificate.sign(key, hashes.SHA256()).public_bytes(pem)


@pytest.fixture(scope="module", params=["state", "../elsewhere"], ids=["state beside it", "state elsewhere"])
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ordinary") / "project"
    (folder / "toolkit").mkdir(parents=True)
    for name in ("neighbour.py", "toolkit/__init__.py", "toolkit/part.py"):
        (folder / name).write_text("ANSWER = 49")
    (folder / "answer.txt").write_text("49")
    (folder / "localhost.pem").write_bytes(self_signed())
    plugins, config = probes(ordinary={})
    with Server(folder, plugins, config | {"server": {"state_dir": request.param}}) as running:
        yield running


@pytest.mark.parametrize("use", ORDINARY)
def test_it_can_use(server, use):
    assert run(server, "ordinary", ORDINARY[use]) == "49"
