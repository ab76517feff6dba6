from mcphost.console.frame.page import ConsolePage
from mcphost.console.frame.section import Section
from mcphost.operations.status import Status


class PluginsPage(ConsolePage):
    async def get(self) -> None:
        self.show("plugins/list.html", paged=self.paged((await self.run(Status())).plugins))


SECTION = Section("plugins", "Plugins", 20, {"": PluginsPage})
