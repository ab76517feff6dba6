"""The plain tool comes before longer ones that repeat the query's words."""

from types import SimpleNamespace

import pytest

from mcphost.access.policy import ALL_RIGHTS, rights_from_scopes
from mcphost.protocol.item_facts import ItemFacts
from mcphost.serving.tool_index import ToolIndex

WORDY = " ".join(f"remark{n}" for n in range(80))


def tool(name, title=None, description=WORDY):
    listing = {"title": title, "description": description, "inputSchema": {}}
    return SimpleNamespace(key=name, plugin="acme", listing=listing, facts=ItemFacts((name,), f"acme/{name}"))


INDEX = ToolIndex(
    [
        *(tool(f"create_ticket_extra{n}", None, "Create a ticket extra in a ticket, or get one.") for n in range(900)),
        tool("tickets_create", "Create a ticket"),
        tool("tickets_get", "Get a ticket"),
        tool("op7", "Ticket extra"),
        tool("GetOrdersOrder", None, f"<p>Retrieves an order.</p> {WORDY}"),
        tool("GetOrdersOrderNotes", None, "<p>Retrieves the notes of an order, to get an order right.</p>"),
    ]
)


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("ticket extra", "op7"),
        ("fetch the ticket", "tickets_get"),
        ("create an Acme ticket", "tickets_create"),
        ("make a new ticket", "tickets_create"),
        ("get an order", "GetOrdersOrder"),
        ("get order notes", "GetOrdersOrderNotes"),
        ("create ticket extra899 please", "create_ticket_extra899"),
    ],
)
def test_the_tool_that_says_what_was_asked_and_no_more_is_first(query, name):
    assert INDEX.search(query, ALL_RIGHTS, 5)[0].key == name


def test_a_perfect_fit_is_hidden_from_a_caller_who_may_not_use_it():
    found = INDEX.search("Create a ticket", rights_from_scopes(("create_ticket_extra899",)), 5)
    assert [each.key for each in found] == ["create_ticket_extra899"]
