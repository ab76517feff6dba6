"""The channel to a plugin written with the SDK."""

from typing import Any

from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.links.link import Link, PluginError
from mcphost.protocol import channel
from mcphost.protocol.errors import Fault, Refusal, shorten


class SdkLink(Link):
    ends_with_result = True

    async def describe(self, timeout: float) -> bytes:
        return await self._manage(channel.DESCRIBE, {}, timeout)

    async def configure(self, settings: dict[str, Any], timeout: float) -> None:
        await self._manage(channel.CONFIGURE, {"settings": settings}, timeout)

    async def start(self, timeout: float) -> None:
        await self._manage(channel.START, {}, timeout)

    async def stop(self, timeout: float) -> None:
        await self._manage(channel.STOP, {}, timeout)

    async def _manage(self, method: str, params: dict[str, Any], timeout: float) -> bytes:
        try:
            return bytes(await self.request(method, params, timeout))
        except Refusal as refusal:
            raise PluginFailure(refusal.message) from None

    def heartbeat(self) -> dict[str, Any]:
        return {"method": channel.HEARTBEAT, "params": {}}

    def exception_for(self, error: PluginError, method: str) -> Exception:
        data = error.data if isinstance(error.data, dict) else {}
        match data.get(channel.FAULT_KEY):
            case Fault.DECLINED.label:
                return Refusal(Fault.DECLINED, error.message)
            case Fault.INVALID_ARGUMENTS.label:
                return Refusal(Fault.INVALID_ARGUMENTS, f"Invalid arguments: {shorten(error.message, 4000)}")
            case Fault.UNKNOWN_RESOURCE.label:
                return Refusal(Fault.UNKNOWN_RESOURCE, "Resource not found")
        return PluginFailure(error.message, str(data.get("traceback", "")))
