"""The list of plugins, one plugin, and one of its items."""

from mcphost.console.frame.page import A, ConsolePage, Paged, Problem
from mcphost.console.frame.section import Section
from mcphost.hosting.reload_scope import ReloadScope
from mcphost.hosting.report import PluginReport
from mcphost.operations.base import Operation
from mcphost.operations.plugin_details import DescribeItem, DescribePlugin, ListPlugins, SummarizeItems
from mcphost.operations.plugins import Reload

_PART_TITLES = {"inputSchema": "Input schema", "outputSchema": "Output schema", "mimeType": "Media type"}


def _state_of(plugin: PluginReport) -> tuple[str, str]:
    """Its word, and its badge's tone."""
    if plugin.status == "ok":
        return ("asleep", "info") if plugin.asleep else ("running", "good")
    return plugin.status, "bad" if plugin.status == "failed" else ""


class _OfOneHost(ConsolePage):
    """Behind a balancer any host may answer, so links name the host whose plugins they show."""

    @property
    def asked_host(self) -> str:
        return self.get_query_argument("host", "")

    async def ask(self, operation: Operation[A]) -> A:
        return await operation.run_on_host(self.context, self.asked_host or self.runner.peers.own_name)


class PluginsPage(ConsolePage):
    async def get(self) -> None:
        hosts = sorted(await ListPlugins().run_on_every_host(self.context), key=lambda each: each.host)
        answering = [each for each in hosts if each.answer is not None]
        chosen = next((each for each in answering if each.host == self.get_query_argument("host", "")), answering[0])
        plugins = sorted(chosen.answer or (), key=lambda each: ["failed", "ok", "disabled"].index(each.status))
        host = chosen.host if len(hosts) > 1 else None
        self.show("plugins/list.html", hosts=hosts, host=host, paged=self.paged(plugins, 100), state_of=_state_of)


class PluginPage(_OfOneHost):
    async def get(self, name: str) -> None:
        search = self.get_query_argument("q", "")
        if (detail := await self.ask(DescribePlugin(name, search))) is None:
            raise Problem(f"No plugin is called {name}.", 404)
        labels = self.paged(detail.labels, 25)
        self.show(
            "plugins/plugin.html",
            detail=detail,
            plugin=detail.status,
            host=self.asked_host,
            search=search,
            items=Paged(await self.ask(SummarizeItems(name, list(labels.rows))), *labels[1:]),
            warnings=self.paged(detail.status.warnings, 10, "warnings"),
            differences=self.paged(detail.pin_differences, 10, "pins"),
            state_of=_state_of,
        )

    async def post(self, name: str) -> None:
        """Reloads it."""
        hosts = await Reload(ReloadScope((name,))).run_on_every_host(self.context)
        problems = []
        for host, reloaded, error in hosts:
            causes = [each.describe() for each in reloaded.failed] if reloaded else [str(error)]
            problems += [f"On {host}: {cause}" if len(hosts) > 1 else cause for cause in causes]
        if problems:
            raise Problem("\n".join(problems), 409, (name, self.here()))
        is_gone = all(each.name != name for each in self.host.fleet.reports())
        where = f" on {len(hosts)} hosts" if len(hosts) > 1 else ""
        await self.done(self.url("plugins") if is_gone else self.here(), f"Reloaded {name}{where}.")


class ItemPage(_OfOneHost):
    async def get(self, name: str, kind: str) -> None:
        detail = await self.ask(DescribeItem(name, f"{kind} {self.get_query_argument('name', '', strip=False)}"))
        self.show("plugins/item.html", name=name, detail=detail, host=self.asked_host, titles=_PART_TITLES)


SECTION = Section("plugins", "Plugins", 20, {"": PluginsPage, "/([^/]+)": PluginPage, r"/([^/]+)/(\w+)": ItemPage})
