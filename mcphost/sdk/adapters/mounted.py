"""The adapter for a `mcphost.Plugin` that is served under a name other than its own."""

from pathlib import Path

from msgspec.structs import replace

from mcphost.protocol.channel import CallMeta, CallOrigin, Launch
from mcphost.protocol.mounts import scopes_as_declared
from mcphost.sdk.adapters.native import NativeAdapter
from mcphost.sdk.context import Notify
from mcphost.sdk.handlers.invocation import Invocation
from mcphost.sdk.plugin import Plugin
from mcphost.sdk.runtime.adapter import HostRequest


class MountedAdapter(NativeAdapter):
    """A handler that asks `has_scope` for one of its plugin's scopes learns whether the caller has the mount's."""

    def __init__(self, plugin: Plugin, launch: Launch, notify: Notify) -> None:
        super().__init__(plugin, Path(launch.data_dir), notify)
        self._names = str(launch.entry_point), launch.name

    def call(self, request: HostRequest, meta: CallMeta, call: CallOrigin) -> Invocation:
        call.principal = replace(call.principal, scopes=scopes_as_declared(call.principal.scopes, *self._names))
        return super().call(request, meta, call)
