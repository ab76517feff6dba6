"""A real `mcphost serve` in its own process, and the ways that tests talk to it."""

import itertools
import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
from datetime import UTC, datetime
from importlib.metadata import entry_points
from pathlib import Path

import httpx
import tomli_w

MCPHOST = [sys.executable, "-m", "mcphost"]
TOKEN = "test-token-0123456789"
STATELESS = "2026-07-28"
DIALECTS = ["plain", "session", "stateless"]
WAIT_SECONDS = 30
HEADER = "from mcphost import *\nplugin = Plugin()\n"


def merged(base, extra):
    both = dict(base)
    for key, value in extra.items():
        is_table = isinstance(value, dict) and isinstance(both.get(key), dict)
        both[key] = merged(both[key], value) if is_table else value
    return both


class Server:
    """`plugins` maps names to source text or to a file's Path. Installed plugins are off unless `config` names them.

    Limits are high and TOKEN works, unless `config` (shaped like the TOML file) says otherwise.
    """

    def __init__(self, folder, plugins=None, config=None, env=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.config_file = self.folder / "mcphost.toml"
        self.state = self.folder / "state"
        self.env = {**os.environ, "MCP_TOKEN": TOKEN, "MCPHOST_CONFIG": str(self.config_file), **(env or {})}
        self.process = None
        self.log = []
        self._logged = threading.Condition()
        self.configure(plugins, config)

    def configure(self, plugins=None, config=None):
        named = {**(config or {}).get("plugins", {}), **(plugins or {})}
        installed = {each.name for each in entry_points(group="mcphost.plugins")}
        tables = {name: {"enabled": False} for name in installed - named.keys()}
        for name, source in (plugins or {}).items():
            tables[name] = {"path": str(source if isinstance(source, Path) else self.write_plugin(name, source))}
        defaults = {
            "server": {"port": 0, "state_dir": "state"},
            "auth": {"token_env": ["MCP_TOKEN"]},
            "limits": {"requests_per_minute": 10**7, "tools_per_minute": 10**7},
            "plugins": tables,
        }
        self.config_file.write_text(tomli_w.dumps(merged(defaults, config or {})))

    def write_plugin(self, name, source):
        """The source gets the author API and a `plugin` for free."""
        path = self.folder / f"{name}.py"
        path.write_text(HEADER + textwrap.dedent(source))
        return path

    def start(self, command=(*MCPHOST, "serve"), **popen):
        since = len(self.log)
        self.process = subprocess.Popen(command, env=self.env, stderr=subprocess.PIPE, **popen)
        self._is_logging = True
        self._reader = threading.Thread(target=self._read_log, args=(self.process.stderr,), daemon=True)
        self._reader.start()
        ready = self.wait_for_log("ready", since=since)
        self.url, self.port = ready["url"], ready["port"]
        self.origin = "/".join(self.url.split("/")[:3])
        self.http = httpx.Client(timeout=WAIT_SECONDS, trust_env=False, verify=False)
        return self

    def _read_log(self, stream):
        with stream:
            for line in stream:
                record = json.loads(line) if line.startswith(b"{") else {"event": "raw", "line": line.decode()}
                with self._logged:
                    self.log.append(record)
                    self._logged.notify_all()
        with self._logged:
            self._is_logging = False
            self._logged.notify_all()

    def wait_for_log(self, event, *, since=0, **fields):
        """The first record from position `since` on with these fields. A callable value is a test of the field."""
        position = since

        def search():
            nonlocal position
            for record in self.log[position:]:
                position += 1
                if record["event"] == event and all(
                    want(record.get(key)) if callable(want) else record.get(key) == want for key, want in fields.items()
                ):
                    return record
            return not self._is_logging

        with self._logged:
            found = self._logged.wait_for(search, WAIT_SECONDS)
        assert isinstance(found, dict), f"no {event} {fields} in the log, which ends: {self.log[-10:]}"
        return found

    def _from_now_on(self):
        """Arguments for `wait_for_log`. The log arrives a little late, so its length alone lets earlier lines in."""
        now = datetime.now(UTC)
        return {"since": len(self.log), "timestamp": lambda text: datetime.fromisoformat(text) >= now}

    def log_so_far(self):
        """The log with all that has happened by now, which `log` may yet lack. It costs a ping."""
        later = self._from_now_on()
        self.client().post("ping")
        self.wait_for_log("request", method="ping", **later)
        return self.log[:]

    def reload(self):
        later = self._from_now_on()
        self.process.send_signal(signal.SIGHUP)
        return self.wait_for_log("reloaded", **later)

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status. The log is then complete."""
        self.process.send_signal(how)
        status = self.process.wait(2 * WAIT_SECONDS)
        self._reader.join(WAIT_SECONDS)
        self.http.close()
        return status

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop()

    def cli(self, *arguments, check=True, **run):
        done = subprocess.run([*MCPHOST, *arguments], env=self.env, capture_output=True, text=True, **run)
        assert not check or done.returncode == 0, done.stderr
        return done

    def cli_json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json").stdout)

    def client(self, dialect="plain", token=TOKEN, **options):
        return Client(self.http, self.url, dialect, token, **options)


class Client:
    """Raw JSON-RPC over HTTP in one dialect. A session client initializes at once."""

    def __init__(self, http, url, dialect, token, capabilities=None, revision="2025-11-25"):
        self.http, self.url, self.dialect = http, url, dialect
        self.capabilities = capabilities or {}
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._ids = itertools.count(1)
        if dialect != "plain":
            self.headers["Accept"] = "application/json, text/event-stream"
        if dialect == "session":
            hello = self.post("initialize", {"protocolVersion": revision, "capabilities": self.capabilities})
            self.headers |= {"Mcp-Session-Id": hello.headers["mcp-session-id"], "MCP-Protocol-Version": revision}

    def prepare(self, method, params=None, headers=None, id=None):
        """httpx's arguments for one message. A header set to None is left out."""
        params, own = dict(params or {}), dict(self.headers)
        if self.dialect == "stateless":
            params["_meta"] = {
                "io.modelcontextprotocol/protocolVersion": STATELESS,
                "io.modelcontextprotocol/clientCapabilities": self.capabilities,
                **params.get("_meta", {}),
            }
            own |= {"MCP-Protocol-Version": STATELESS, "Mcp-Method": method}
            if isinstance(name := params.get("name", params.get("uri", params.get("taskId"))), str):
                own["Mcp-Name"] = name
        body = {"jsonrpc": "2.0", "method": method, "params": params}
        if not method.startswith("notifications/"):
            body["id"] = next(self._ids) if id is None else id
        return {"json": body, "headers": {key: value for key, value in (own | (headers or {})).items() if value}}

    def post(self, method, params=None, headers=None, id=None):
        return self.http.post(self.url, **self.prepare(method, params, headers, id))

    def stream(self, method, params=None, headers=None, id=None):
        """A context manager for a response to read with `events`."""
        return self.http.stream("POST", self.url, **self.prepare(method, params, headers, id))

    def listen(self, **interests):
        """The same for notices: `subscriptions/listen`, or the session's stream."""
        if self.dialect == "stateless":
            return self.stream("subscriptions/listen", {"notifications": interests})
        return self.http.stream("GET", self.url, headers=self.headers)

    def result(self, method, params=None):
        reply = reply_of(self.post(method, params))
        assert "result" in reply, reply
        return reply["result"]

    def call(self, tool, /, **arguments):
        return self.post("tools/call", {"name": tool, "arguments": arguments})

    def text(self, tool, /, **arguments):
        """The text of a call that must succeed."""
        result = self.result("tools/call", {"name": tool, "arguments": arguments})
        assert not result.get("isError"), result
        return result["content"][0]["text"]

    def tool_names(self):
        return [tool["name"] for tool in self.result("tools/list")["tools"]]


def events(response):
    return (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))


def reply_of(response):
    is_stream = response.headers.get("content-type") == "text/event-stream"
    return list(events(response))[-1] if is_stream else response.json()
