"""The forms of connections.html, which an operator and the person both have."""

from mcphost.console.frame.page import ConsolePage
from mcphost.operations.people import DisconnectAccounts, EndSignIn


async def end_connection(page: ConsolePage, person_id: str) -> str:
    """End the person's client or account that the form names. Returns what to tell the viewer."""
    if plugin := page.get_body_argument("account", ""):
        if await page.run(DisconnectAccounts(person_id, plugin)):
            return f"Disconnected the {plugin} account."
        return "That account is not connected."
    if await page.run(EndSignIn(person_id, page.get_body_argument("client", ""))):
        return "The client's access has ended."
    return "That client has no access."
