"""What the host says to a plugin written with the SDK."""

import asyncio
from typing import Any

import msgspec

from mcphost.hosting.errors import AccountRejected, NeverStarted, PluginFailure
from mcphost.hosting.links.link import LinkClient, Observer, PluginLink
from mcphost.hosting.links.replies import PluginError
from mcphost.hosting.links.time_limit import TimeLimit
from mcphost.protocol import channel
from mcphost.protocol.accounts import UNSTARTED_KEY
from mcphost.protocol.bridging import SERVER_OBJECT
from mcphost.protocol.errors import Fault, Refusal, shorten

_SERVER_OBJECT = msgspec.json.encode(SERVER_OBJECT)


class IsServerObject(PluginFailure):
    """The package or file exports another library's server, so the process needs another client."""


class SdkClient(LinkClient):
    ends_with_result = True
    shares_stages = True

    def __init__(self, link: PluginLink) -> None:
        self._link = link

    async def describe(self, timeout: float) -> bytes:
        if (manifest := await self._manage(channel.DESCRIBE, {}, timeout)) == _SERVER_OBJECT:
            raise IsServerObject("it has become a server object")
        return manifest

    async def configure(self, settings: dict[str, Any], timeout: float) -> None:
        await self._manage(channel.CONFIGURE, {"settings": settings}, timeout)

    async def start(self, timeout: float) -> None:
        await self._manage(channel.START, {}, timeout)

    async def stop(self, timeout: float) -> None:
        await self._manage(channel.STOP, {}, timeout)

    async def _manage(self, method: str, params: dict[str, Any], timeout: float) -> bytes:
        try:
            return bytes(await self._link.request(method, params, timeout))
        except Refusal as refusal:
            raise PluginFailure(refusal.message) from None

    def call(
        self,
        caller: str,
        method: str,
        params: dict[str, Any],
        meta: channel.CallMeta,
        limit: TimeLimit,
        observer: Observer | None,
    ) -> asyncio.Future[msgspec.Raw]:
        if meta.progress_token is not None:
            meta.progress_token = self._link.next_id
        params["_meta"] = meta
        return self._link.request(method, params, limit.seconds, observer, caller, limit)

    def unprompted(self, method: str, params: dict[str, Any], request_id: int | str | None) -> None:
        meta = params.get("_meta")
        call_id = params.get("progressToken", meta.get(channel.REQUEST_KEY) if isinstance(meta, dict) else None)
        if type(call_id) is int:
            self._link.tell_caller(call_id, method, params)
        else:
            self._link.on_notice(method, params)

    def heartbeat(self) -> tuple[str, dict[str, Any]]:
        return channel.HEARTBEAT, {}

    def exception_for(self, error: PluginError, method: str) -> Exception:
        return exception_by_fault(error)


def exception_by_fault(error: PluginError) -> Exception:
    """For an error that mcphost's own code in the plugin process has labelled."""
    data = error.data if isinstance(error.data, dict) else {}
    match data.get(channel.FAULT_KEY):
        case Fault.DECLINED.label:
            return Refusal(Fault.DECLINED, error.message)
        case Fault.INVALID_ARGUMENTS.label:
            return Refusal(Fault.INVALID_ARGUMENTS, f"Invalid arguments: {shorten(error.message, 4000)}")
        case Fault.UNKNOWN_RESOURCE.label:
            return Refusal(Fault.UNKNOWN_RESOURCE, "Resource not found")
        case Fault.OVERLOADED.label:
            return NeverStarted()
        case Fault.UNAUTHORIZED.label:
            return AccountRejected(error.message, is_unstarted=data.get(UNSTARTED_KEY) is True)
    return PluginFailure(error.message, str(data.get("traceback", "")))
