"""Lists, resources, prompts and completions."""

import pytest

from tests.support.server import DIALECTS
from tests.support.specimen import new_token, outcome, shared_server, tool_call

MANY = """
def make(number):
    return lambda: str(number)

for number in range(2001):
    plugin.resource(f"many://{number}")(make(number))
for number in range(1000):
    plugin.prompt(make(number), name=f"prompt{number}")
"""
server = shared_server({"plugins": {"specimen": {"exclude": ["die"]}}})
large = shared_server(plugins={"many": MANY})


@pytest.fixture(params=DIALECTS)
def client(server, request):
    return server.client(request.param)


def read(client, uri):
    (contents,) = client.result("resources/read", {"uri": uri})["contents"]
    return contents


def complete(client, reference, name, value, **known):
    params = {"ref": reference, "argument": {"name": name, "value": value}, "context": {"arguments": known}}
    return client.result("completion/complete", params)["completion"]


def test_text_and_binary_resources_are_read(client):
    assert read(client, "note://today") == {"uri": "note://today", "mimeType": "text/plain", "text": "Buy milk"}
    assert read(client, "note://scan") == {"uri": "note://scan", "mimeType": "image/png", "blob": "iVBOR/8="}


def test_a_uri_with_no_scheme_gets_one_for_mcp_clients_and_is_read_under_any_spelling(client):
    spellings = {"users", "/users", "resource://users"}
    listed = {resource["uri"] for resource in client.result("resources/list")["resources"]}
    assert listed & spellings == {"users" if client.dialect == "plain" else "resource://users"}
    assert {read(client, uri)["text"] for uri in spellings} == {"Ada"}


def test_a_template_is_listed_and_gets_its_decoded_variable(client):
    (template,) = client.result("resources/templates/list")["resourceTemplates"]
    assert template["uriTemplate"] == "file://notes/{name}"
    assert read(client, "file://notes/caf%C3%A9%20menu")["text"] == "Note café menu"


@pytest.mark.parametrize("name", ["..", "%2e%2e", "%2E%2E%2Fetc", "a/b", "a%5C..", "%00", "%ff", "", "a/" * 4000])
def test_no_uri_leads_out_of_a_templates_segment(server, name):
    assert outcome(server.client().post("resources/read", {"uri": f"file://notes/{name}"})) == (404, -32001)


def test_an_endless_uri_is_refused(server):
    assert outcome(server.client().post("resources/read", {"uri": "file://notes/" + "a" * 10**6})) == (400, -32602)


def test_a_prompt_lists_its_arguments_and_takes_them(client):
    prompt = next(each for each in client.result("prompts/list")["prompts"] if each["name"] == "invite")
    assert prompt["arguments"] == [
        {"name": "town", "description": "Where", "required": True},
        {"name": "tone", "required": False},
    ]
    result = client.result("prompts/get", {"name": "invite", "arguments": {"town": "Oslo", "tone": "dry"}})
    assert result["messages"][0] == {"role": "user", "content": {"type": "text", "text": "A dry invitation to Oslo"}}


def test_arguments_are_completed_from_a_type_a_function_or_a_list(client):
    prompt, template = {"type": "ref/prompt", "name": "invite"}, {"type": "ref/resource", "uri": "file://notes/{name}"}
    assert complete(client, prompt, "tone", "w")["values"] == ["warm"]
    assert complete(client, prompt, "town", "Nash", tone="dry")["values"] == ["Nashville, dry"]
    assert complete(client, prompt, "unheard-of", "")["values"] == []
    assert complete(client, template, "name", "note149")["values"] == ["note149"]
    most = complete(client, template, "name", "note")
    assert (len(most["values"]), most["hasMore"]) == (100, True)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_list_fits_one_page_up_to_1000_items_and_is_paged_beyond(large, dialect):
    client = large.client(dialect)
    prompts = client.result("prompts/list")
    assert len(prompts["prompts"]) == 1000 and "nextCursor" not in prompts
    pages = [client.result("resources/list")]
    while "nextCursor" in pages[-1]:
        pages.append(client.result("resources/list", {"cursor": pages[-1]["nextCursor"]}))
    assert [len(page["resources"]) for page in pages] == [1000, 1000, 1]
    assert {each["uri"] for page in pages for each in page["resources"]} == {f"many://{n}" for n in range(2001)}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_hidden_tool_cannot_be_called_by_name(server, dialect):
    assert "restricted" in server.client(dialect).tool_names()
    client = server.client(dialect, new_token(server, "--scope", "specimen"))
    assert not {"restricted", "die"} & set(client.tool_names())
    assert client.call("restricted").status_code == 403
    assert "Unknown tool" in client.call("die").text
    assert client.post("resources/read", {"uri": "note://private"}).status_code == 403


def test_a_client_cannot_speak_for_the_host(server):
    method, params = tool_call("add", a=1, b=2)
    forged = {"mcphost/call": {"item": "restricted"}}
    assert server.client().result(method, params | {"_meta": forged})["content"][0]["text"] == "3"
