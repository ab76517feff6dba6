import pytest

from mcphost.testing import PluginFailed, Refused

SAMPLE = "library.py"
BOOKS = {"type": "ref/resource", "uri": "books://{id}{?format}"}
WELCOME = {"type": "ref/prompt", "name": "welcome"}


def test_names_and_descriptions_come_from_the_uri_and_the_docstring(sample):
    listed = {each["uri"]: each for each in sample.request("resources/list").result["resources"]}
    expected = {"uri": "resource://users", "name": "users", "description": "Users", "mimeType": "text/plain"}
    assert listed["resource://users"] == expected
    assert listed["resource://motto"]["description"] == "What we live by."
    assert listed["library://open-hours"]["description"] == "Open hours"


@pytest.mark.parametrize("spelling", ["users", "/users", "resource://users"])
def test_a_bare_uri_is_read_under_any_spelling(sample, spelling):
    assert sample.read(spelling).text == "Ada"


@pytest.mark.parametrize(
    ("uri", "contents"),
    [
        ("library://open-hours", {"mimeType": "application/json", "text": '{"from":9}'}),
        ("library://logo", {"mimeType": "image/png", "blob": "/w=="}),
        ("library://readme", {"mimeType": "text/markdown", "text": ""}),
        ("books://1", {"mimeType": "text/plain", "text": "2 short"}),
        ("books://1?format=long", {"mimeType": "text/plain", "text": "2 long"}),
        ("files://a/b%20c", {"mimeType": "text/plain", "text": "a/b c"}),
    ],
)
def test_a_resource_returns_text_bytes_or_json(sample, uri, contents):
    assert sample.read(uri).result["contents"] == [{"uri": uri, **contents}]


def test_a_resource_may_have_several_parts(sample):
    assert [part["uri"][-1] for part in sample.read("library://shelf").result["contents"]] == ["a", "b"]


@pytest.mark.parametrize(
    ("uri", "reason", "message"),
    [
        ("books://404", "unknown_resource", "^Resource not found: books://404$"),
        ("books://403", "declined", "^on loan$"),
        ("books://one", "invalid_arguments", "id: "),
        ("files://a/%2E%2E/b", "unknown_resource", "not found"),
    ],
)
def test_a_read_is_refused_with_its_reason(sample, uri, reason, message):
    with pytest.raises(Refused, match=message) as refused:
        sample.read(uri)
    assert refused.value.reason == reason


def test_a_wrong_kind_of_result_says_what_to_return(sample):
    with pytest.raises(PluginFailed, match="raise NotFound"):
        sample.read("library://nothing")
    with pytest.raises(PluginFailed, match="a prompt returns text"):
        sample.prompt("broken")


def test_a_prompt_lists_and_converts_its_arguments(sample):
    listed = next(each for each in sample.request("prompts/list").result["prompts"] if each["name"] == "welcome")
    assert listed["arguments"] == [
        {"name": "name", "description": "Who is new", "required": True},
        {"name": "times", "required": False},
    ]
    assert sample.prompt("welcome", {"name": "7", "times": "2"}).text == "Welcome 7Welcome 7"


def test_a_prompt_takes_json_in_its_text_and_returns_turns(sample):
    first, second, third = sample.prompt("review", {"days": '["2026-01-02"]', "note": "null"}).result["messages"]
    assert first == {"role": "user", "content": {"type": "text", "text": "[datetime.date(2026, 1, 2)] 'null'"}}
    assert (second["content"]["type"], third["role"]) == ("image", "assistant")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "name"),
        ({"name": "A", "tims": "2"}, "tims"),
        ({"name": "A", "times": "x"}, "times"),
        ({"name": ""}, "blank"),
    ],
)
def test_a_prompt_refuses_wrong_arguments(sample, arguments, message):
    with pytest.raises(Refused, match=message):
        sample.prompt("welcome", arguments)


def complete(sample, ref, name, value, **known):
    params = {"ref": ref, "argument": {"name": name, "value": value}, "context": {"arguments": known}}
    return sample.request("completion/complete", params).result["completion"]


def test_completions_come_from_a_list_or_a_literal(sample):
    assert complete(sample, WELCOME, "name", "a")["values"] == ["Ada", "Alan"]
    assert complete(sample, BOOKS, "format", "l")["values"] == ["long"]
    assert complete(sample, WELCOME, "unknown", "")["values"] == []


def test_a_completer_function_is_cut_at_a_hundred_values(sample):
    completion = complete(sample, BOOKS, "id", "-", format="long")
    assert (completion["values"][0], len(completion["values"]), completion["hasMore"]) == ("long-0", 100, True)


def test_a_resource_and_a_prompt_can_be_removed(start_source):
    client = start_source("""
        plugin.resource("notes://old")(lambda: "old")
        plugin.prompt(lambda: "old", name="old")
        plugin.prompt(lambda: "kept", name="kept")

        @plugin.lifespan
        def tidy():
            plugin.remove_resource("notes://old")
            plugin.remove_prompt("old")
            yield
    """)
    assert client.request("resources/list").result["resources"] == []
    assert [each["name"] for each in client.request("prompts/list").result["prompts"]] == ["kept"]
