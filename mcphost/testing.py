"""Calling a plugin from tests: in its own sandboxed process, through the host's real checks, with no port."""

import asyncio
import contextlib
import secrets
import tempfile
import threading
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
import uvloop
from pydantic import BaseModel, RootModel

from mcphost.access.identity import LOCAL_PRINCIPAL
from mcphost.access.oauth.accounts.records import AccountSecrets
from mcphost.config import config_from_mapping
from mcphost.host import Host
from mcphost.hosting.discovery import name_for_file
from mcphost.hosting.errors import PluginFailure
from mcphost.logs import Log
from mcphost.protocol.principal import Principal
from mcphost.protocol.revisions import CAPABILITIES_KEY, LOG_LEVEL_KEY, STATELESS_REVISION, VERSION_KEY
from mcphost.serving.personal_calls import PERSON_PREFIX
from mcphost.serving.relay import MAX_ROUNDS
from mcphost.transport.local import ask

__all__ = ["PluginClient", "PluginFailed", "Refused", "Reply", "caller"]

T = TypeVar("T")

_CAPABILITIES: dict[str, Any] = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
# A per-user plugin needs a provider. A private host never asks it.
_SIGN_IN = {"issuer": "https://provider.invalid", "client_id": "unused", "client_secret": {"env": "MCPHOST_UNUSED"}}


Answers = Mapping[str, dict[str, Any]]


def caller(name: str, *scopes: str) -> Principal:
    """A principal to call as. Callers with different names have different ids."""
    return Principal(f"test:{name}", name, scopes)


def _as_input(value: Any) -> Any:
    """Models and dataclasses as what would be read into them. Dumping one would mask its secrets."""
    if hasattr(value, "get_secret_value"):
        return _as_input(value.get_secret_value())
    if isinstance(value, RootModel):
        return _as_input(value.root)
    if isinstance(value, BaseModel):
        aliases = {name: each.validation_alias for name, each in type(value).model_fields.items()}
        value = {alias if isinstance(alias := aliases.get(name), str) else name: member for name, member in value}
    elif is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in fields(value) if each.init}
    if isinstance(value, Mapping):
        return {key: _as_input(member) for key, member in value.items()}
    return list(map(_as_input, value)) if isinstance(value, list | tuple | set | frozenset) else value


class PluginFailed(Exception):
    """The plugin did not load, or failed in a way that a client would see only as an incident id."""

    def __init__(self, failure: PluginFailure) -> None:
        super().__init__(f"{failure.cause}\n\n{failure.traceback or ''}".strip())


class Refused(Exception):
    """The host refused the request. `reason` is the outcome in its log, such as `insufficient_scope`."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass
class Reply:
    result: dict[str, Any] = field(default_factory=dict)
    progress: list[dict[str, Any]] = field(default_factory=list)
    messages: list[dict[str, Any]] = field(default_factory=list)

    @property
    def text(self) -> str:
        """The text of a tool's, resource's or prompt's result, a line for each part."""
        parts = [*self.result.get("content", []), *self.result.get("contents", [])]
        parts += [message["content"] for message in self.result.get("messages", [])]
        return "\n".join(part["text"] for part in parts if "text" in part)

    @property
    def structured(self) -> Any:
        return self.result.get("structuredContent")

    @property
    def is_error(self) -> bool:
        """The tool raised ToolError."""
        return bool(self.result.get("isError"))


@dataclass
class _Recorder:
    reply: Reply

    def open(self) -> None:
        """There is no stream to open."""

    def send(self, message: dict[str, Any], *, droppable: bool = False) -> None:
        is_progress = message["method"] == "notifications/progress"
        (self.reply.progress if is_progress else self.reply.messages).append(message["params"])


class PluginClient:
    """A context manager. `plugin` is a file's path or an entry point in this Python; `options` go in [plugins.NAME]."""

    def __init__(self, plugin: str | Path, settings: Any = None, **options: Any) -> None:
        if not isinstance(plugin, str | Path):
            raise TypeError(
                "the plugin runs in a process of its own: pass its file's path, such as module.__file__, "
                f"or its entry point's name, not a {type(plugin).__name__}"
            )
        if isinstance(plugin, Path) or plugin.endswith(".py"):
            options["path"] = path = Path(plugin).absolute()
            plugin = name_for_file(path)
        self.name = plugin
        self.log: list[dict[str, Any]] = []
        """The host's log. It is complete once the client is closed."""
        self._options = {"settings": _as_input(settings or {}), **options}
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as cleanup:
            state = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="mcphost-")))
            self.data_dir = state / "data" / self.name
            oauth = {"enabled": True, "sign_in": _SIGN_IN} if self._options.get("auth") else {}
            config = config_from_mapping(
                {"server": {"state_dir": state}, "oauth": oauth, "plugins": {self.name: self._options}}
            )
            log = Log(lambda lines: self.log.extend(map(msgspec.json.decode, lines.splitlines())))
            cleanup.callback(log.close)
            self._loop = cleanup.enter_context(contextlib.closing(uvloop.new_event_loop()))
            thread = threading.Thread(target=self._loop.run_forever, daemon=True)
            thread.start()
            cleanup.callback(thread.join)
            cleanup.callback(self._loop.call_soon_threadsafe, self._loop.stop)
            self._host = Host(config, log, is_private=True, only=[self.name])
            self._run(self._host.start())
            cleanup.callback(lambda: self._run(self._host.stop()))
            self._host.accounts.use_key(secrets.token_hex(32))
            supervisor = self._host.fleet.supervisors.get(self.name)
            if supervisor and supervisor.failure:
                raise PluginFailed(supervisor.failure)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the plugin, and delete its data."""
        self._cleanup.close()

    def connect(self, name: str, token: str) -> Principal:
        """For a plugin with auth="per-user": a person to call as, with every scope, whose account has `token`."""
        person, vault = Principal(PERSON_PREFIX + name, name, LOCAL_PRINCIPAL.scopes), self._host.accounts
        service = vault.service(self.name, self._host.config.plugins[self.name])
        self._run(vault.connect(person.id, service, AccountSecrets(token=token)))
        return person

    def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | BaseModel | None = None,
        *,
        principal: Principal = LOCAL_PRINCIPAL,
        answers: Answers | None = None,
    ) -> Reply:
        """`answers` holds the client's answer to each question, by parameter or key, as MCP shapes it."""
        return self.request("tools/call", {"name": tool, "arguments": arguments}, principal=principal, answers=answers)

    def read(self, uri: str, *, principal: Principal = LOCAL_PRINCIPAL, answers: Answers | None = None) -> Reply:
        return self.request("resources/read", {"uri": uri}, principal=principal, answers=answers)

    def prompt(
        self,
        name: str,
        arguments: Mapping[str, str] | None = None,
        *,
        principal: Principal = LOCAL_PRINCIPAL,
        answers: Answers | None = None,
    ) -> Reply:
        return self.request("prompts/get", {"name": name, "arguments": arguments}, principal=principal, answers=answers)

    def tools(self, *, principal: Principal = LOCAL_PRINCIPAL) -> dict[str, dict[str, Any]]:
        """The tools that `principal` is shown, by name."""
        return {tool["name"]: tool for tool in self.request("tools/list", principal=principal).result["tools"]}

    def request(
        self,
        method: str,
        params: Mapping[str, Any] | None = None,
        *,
        principal: Principal = LOCAL_PRINCIPAL,
        answers: Answers | None = None,
    ) -> Reply:
        """Any MCP request. Raises Refused or PluginFailed."""
        meta = {VERSION_KEY: STATELESS_REVISION, CAPABILITIES_KEY: _CAPABILITIES, LOG_LEVEL_KEY: "debug"}
        sent, reply = {**_as_input(params or {}), "_meta": meta | {"progressToken": 1}}, Reply()
        for _ in range(MAX_ROUNDS):
            answer, exchange = self._run(ask(self._host, method, sent, principal, _Recorder(reply)))
            if exchange.failure:
                raise PluginFailed(exchange.failure)
            if exchange.refusal:
                raise Refused(exchange.refusal.fault.label, exchange.refusal.message)
            reply.result = answer["result"]
            if reply.result.get("resultType") != "input_required":
                return reply
            asked = reply.result.get("inputRequests") or {}
            if unanswered := asked.keys() - (answers or {}).keys():
                raise LookupError(f"the plugin asks for {', '.join(sorted(unanswered))}: pass it in answers=")
            responses = {key: (answers or {})[key] for key in asked}
            sent |= {"inputResponses": responses, "requestState": reply.result["requestState"]}
        raise PluginFailed(PluginFailure(f"it asked for input more than {MAX_ROUNDS} times"))

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()
