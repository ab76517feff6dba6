"""etc/nginx.conf as it is, but for its addresses and files."""

import contextlib
import re
import shutil
import ssl
import subprocess
import tomllib

from tests.support.operating import until, write_certificate
from tests.support.ports import is_listening
from tests.support.programs import ROOT, require

EXAMPLE = (ROOT / "etc" / "nginx.conf").read_text()
ADVISED = tomllib.loads("\n".join(re.findall(r"^#   (.*)", EXAMPLE, re.MULTILINE)))


@contextlib.contextmanager
def nginx_before(server, port):
    """Yields a TLS context that trusts it."""
    nginx, folder = require(shutil.which("nginx") or shutil.which("/usr/sbin/nginx"), "nginx"), server.folder
    write_certificate(folder / "fullchain.pem", folder / "privkey.pem")
    site = EXAMPLE.replace("listen 443", f"listen 127.0.0.1:{port}").replace(":9292", f":{server.port}")
    temp_paths = [f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")]
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}\n"
        f"http {{ access_log off; {' '.join(temp_paths)}\n{site.replace('/etc/ssl/mcphost', str(folder))} }}"
    )
    with subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
        try:
            until(lambda: is_listening(port))
            yield ssl.create_default_context(cafile=folder / "fullchain.pem")
        finally:
            proxy.terminate()
