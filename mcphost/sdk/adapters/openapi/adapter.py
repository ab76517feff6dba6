"""The adapter for a REST API."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from mcphost.protocol.call_stages import StageWriter
from mcphost.protocol.channel import CallMeta, CallOrigin, Launch
from mcphost.protocol.results import ToolResult
from mcphost.redaction import HIDDEN, SHORTEST_SECRET, Redactor
from mcphost.sdk.adapters.openapi.description import read_api
from mcphost.sdk.adapters.openapi.replies import refusal_of, result_of
from mcphost.sdk.errors import DeclarationError
from mcphost.sdk.runtime.adapter import Adapter, HostRequest
from mcphost.sdk.upstream.client import UpstreamClient
from mcphost.sdk.upstream.credentials import configured_credential


class OpenApiAdapter(Adapter):
    def __init__(self, launch: Launch) -> None:
        """It reads the description, so no event loop may be running."""
        upstream = launch.upstream
        assert upstream
        try:
            self._api = read_api(upstream)
        except ValueError as error:
            raise DeclarationError(f"openapi: {error}") from None
        self._upstream = msgspec.structs.replace(upstream, headers=self._api.places.headers)
        self._query_keys = [key.encode() for _, key in self._api.places.query if len(key) >= SHORTEST_SECRET]
        self._redactor = Redactor(lambda length: length)
        for value in upstream.headers.values():
            for secret in (value, *re.findall(r"[^\s;=]+=*$|(?<==)[^\s;]+", value)):  # after a scheme, or in a cookie
                self._redactor.add(secret)

    def describe(self) -> dict[str, Any]:
        """In the form of an existing server's manifest, where each list is a list of pages."""
        others: dict[str, Any] = {"resources": [], "resourceTemplates": [], "prompts": [], "instructions": None}
        return {"tools": [self._api.tools], "warnings": self._api.warnings, **others}

    def configure(self, settings: dict[str, Any]) -> None:
        """It has no settings."""

    async def start(self) -> None:
        self._client = UpstreamClient()
        self._credential = configured_credential(self._upstream, self._api.base, self._client)

    def call(self, request: HostRequest, meta: CallMeta, call: CallOrigin) -> "RestCall":
        return RestCall(partial(self._perform, call.item, request.params.arguments))

    async def stop(self) -> None:
        await self._client.close()

    async def _perform(self, tool: str, arguments: msgspec.Raw) -> ToolResult:
        plan = self._api.plans[tool]
        url, headers, body = await plan.build(msgspec.json.decode(arguments))
        sending = self._client.request(plan.method, url, credential=self._credential, headers=headers, body=body)
        async with await sending as reply:
            if reply.status >= 300 and reply.status != 304:
                return await refusal_of(reply, self._without_credentials)
            return await result_of(reply, self._upstream.max_reply_bytes, self._without_query_keys)

    def _without_credentials(self, text: str) -> str:
        """The host hides secrets too, but only after a long text has been cut, perhaps within one."""
        return str(self._redactor.hide(self._credential.hide(text)))

    def _without_query_keys(self, data: bytes) -> bytes:
        """A link to the next page repeats the request's query."""
        for key in self._query_keys:
            data = data.replace(key, HIDDEN.encode())
        return data


class RestCall:
    """The host keeps the deadline. Cancelling a call closes its connection, which is all that HTTP can do."""

    _task: asyncio.Task[Any] | None = None
    _is_cancelled = False

    def __init__(self, perform: Callable[[], Awaitable[ToolResult]]) -> None:
        self._perform = perform

    async def run(self, stages: StageWriter) -> ToolResult:
        if self._is_cancelled:
            raise asyncio.CancelledError
        self._task = asyncio.current_task()
        return await self._perform()

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._task:
            self._task.cancel()
