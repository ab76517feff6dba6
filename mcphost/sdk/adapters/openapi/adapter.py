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
from mcphost.redaction import Redactor
from mcphost.sdk.adapters.openapi.description import read_api
from mcphost.sdk.adapters.openapi.destinations import CredentialPlaces
from mcphost.sdk.adapters.openapi.replies import refusal_of, result_of
from mcphost.sdk.errors import DeclarationError
from mcphost.sdk.runtime.adapter import Adapter, HostRequest
from mcphost.sdk.upstream.client import UpstreamClient, UpstreamCredential
from mcphost.sdk.upstream.credentials import configured_credential
from mcphost.sdk.upstream.echoes import EchoFilter, credentials_among
from mcphost.sdk.upstream.personal import PersonalCredential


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
        sent = [*upstream.headers.items(), *self._api.base.query.items()]
        self._echoes = EchoFilter(credentials_among(sent, self._api.places.key_names))
        self._redactor = Redactor(lambda length: length)
        for _, value in sent:
            for secret in (value, *re.findall(r"[^\s;=]+=*$|(?<==)[^\s;]+", value)):  # after a scheme, or in a cookie
                self._redactor.add(secret)

    def describe(self) -> dict[str, Any]:
        """In the form of an existing server's manifest, where each list is a list of pages."""
        others: dict[str, Any] = {"resources": [], "resourceTemplates": [], "prompts": [], "instructions": None}
        return {"tools": [self._api.tools], "warnings": self._api.warnings, **others}

    def files_read(self) -> list[str]:
        return self._api.files

    def configure(self, settings: dict[str, Any]) -> None:
        """It has no settings."""

    async def start(self) -> None:
        self._client = UpstreamClient()
        self._credential = configured_credential(self._upstream, self._api.base, self._client)

    def call(self, request: HostRequest, meta: CallMeta, call: CallOrigin) -> "RestCall":
        return RestCall(partial(self._perform, call, request.params.arguments))

    async def stop(self) -> None:
        await self._client.close()

    async def _perform(self, call: CallOrigin, arguments: msgspec.Raw) -> ToolResult:
        plan, places, credential = self._api.plans[call.item], self._api.places, self._credential
        if self._upstream.account_headers:
            credential = PersonalCredential(call.account, plan.method)
            places = CredentialPlaces(credential.account.headers, places.schemes)
            credential.account = msgspec.structs.replace(credential.account, headers=places.headers)
        url, headers, body = await plan.build(msgspec.json.decode(arguments), places)
        if call.trace and "traceparent" not in map(str.lower, headers):
            # Baggage is the caller's own text, which an API might believe beside the operator's credential.
            headers = {name: text for name, text in call.trace.items() if name != "baggage"} | headers
        sending = self._client.request(plan.method, url, credential=credential, headers=headers, body=body)
        async with await sending as reply:
            if reply.status >= 300 and reply.status != 304:
                return await refusal_of(reply, partial(self._without_configured_values, credential))
            return await result_of(
                reply, self._upstream.max_reply_bytes, partial(self._without_credentials, credential)
            )

    def _without_credentials(self, credential: UpstreamCredential, data: bytes) -> bytes:
        return self._echoes.hide(credential.hide(data))

    def _without_configured_values(self, credential: UpstreamCredential, text: str) -> str:
        """An error holds no data to spoil. The host searches it too, but only once cut, perhaps within a secret."""
        return str(self._redactor.hide(self._without_credentials(credential, text.encode(errors="replace")).decode()))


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
