"""Each kind of plugin calls as the person who calls it, and as nobody else."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.accounts import LISTING_KEY
from tests.support.operating import until
from tests.support.server import events, reply_of

URLS = {"elicitation": {"url": {}}}


def name_in(text):
    return json.loads(text)["name"] if text.startswith("{") else text


@pytest.mark.parametrize("plugin", ["shop", "keyed", "baked", "old"])
def test_two_people_at_once_each_call_as_themselves(hire, service, plugin):
    ada, bob = people = hire(), hire()
    ada.connect(ada.link_from(f"{plugin}_me"))
    bob.connect(bob.link_from(f"{plugin}_me"))
    with ThreadPoolExecutor(6) as threads:
        names = threads.map(lambda person: name_in(person.client().text(f"{plugin}_me")), people * 6)
    assert list(names) == [ada.login, bob.login] * 6


def test_a_server_is_discovered_and_registered_with_and_its_tokens_are_refreshed(hire, server, wiki):
    people = hire(), hire()
    for person in people:
        person.connect(person.link_from("wiki_whoami"))
    ids = {each["subject"]: each["id"] for each in wiki.cli_json("people", "list")}

    def is_refreshed(person):
        assert person.client().text("wiki_whoami") == f"{ids[person.login]} staff"
        return any(each["event"] == "account_refreshed" and each["caller"] == ids[person.login] for each in server.log)

    until(lambda: all([is_refreshed(person) for person in people]))  # noqa: C419 (both must call)


def test_each_person_has_a_session_and_the_operators_key_only_lists(hire, service):
    people = hire(), hire()
    assert "old_me" in people[0].client().tool_names()
    assert (
        "/accounts/old" in reply_of(people[0].client().post("resources/read", {"uri": "note://a"}))["error"]["message"]
    )
    for person in people:
        person.connect("old")
        client = person.client("session")
        client.result("resources/subscribe", {"uri": "note://a"})
        assert client.text("old_me") == client.result("resources/read", {"uri": "note://a"})["contents"][0]["text"]
        assert len(service.seen(person.login, "initialize")) == 1
    owners = {(each["session"], each["name"]) for each in service.requests if each["session"]}
    assert len(owners) == len(dict(owners)) >= 3
    used_for = {each["what"] for each in service.requests if each["name"] == LISTING_KEY}
    assert "tools/list" in used_for
    assert not used_for & {"tools/call", "resources/read", "resources/subscribe", "/me", "/orders"}


def test_call_headers_go_with_each_call(ada, service):
    ada.connect("shop")
    ada.client().text("shop_me")
    assert [each["headers"]["X-Version"] for each in service.seen(ada.login, "/me")] == ["2"]


@pytest.mark.parametrize("tool", ["shop_me", "old_me", "wiki_whoami", "native_token"])
def test_a_caller_who_is_no_person_is_told_so(server, ada, tool):
    assert "only people who have signed in" in ada.error_of(tool, server.client("stateless"))


def test_an_account_serves_one_plugin(ada):
    ada.connect("shop")
    assert "/accounts/native?" in ada.link_from("native_token")


def test_the_link_is_right_for_a_plain_client_and_through_a_tool_set(ada, server):
    link = ada.link_from("keyed_me")
    assert ada.client("plain").call("keyed_me").json()["error"]["data"] == {"url": link}
    assert ada.error_of("call_tool", ada.client(url=server.url + "/found"), name="keyed_me").endswith(link)


def test_a_stateless_client_gets_a_url_elicitation_and_its_retry_waits(ada):
    client, call = ada.client(capabilities=URLS), {"name": "keyed_me"}
    asking = client.result("tools/call", call)
    [(name, question)] = asking["inputRequests"].items()
    assert question["params"]["mode"] == "url"

    def answer(action):
        answers = {"requestState": asking["requestState"], "inputResponses": {name: {"action": action}}}
        return client.result("tools/call", call | answers)["content"][0]["text"]

    assert answer("decline").endswith(question["params"]["url"])
    with ThreadPoolExecutor() as threads:
        retry = threads.submit(answer, "accept")
        ada.connect(question["params"]["url"])
    assert name_in(retry.result()) == ada.login


def test_a_session_client_is_asked_on_the_stream_and_the_call_goes_on(ada, server):
    client = ada.client("session", capabilities=URLS)
    with client.stream("tools/call", {"name": "old_me"}) as stream:
        question = next(coming := events(stream))
        accepted = {"jsonrpc": "2.0", "id": question["id"], "result": {"action": "accept"}}
        server.http.post(server.url, json=accepted, headers=client.headers).raise_for_status()
        ada.connect(question["params"]["url"])
        assert next(coming)["result"]["content"][0]["text"] == ada.login


def test_a_401_leads_to_one_refresh_and_a_second_to_a_link(ada, service):
    ada.connect("shop")
    ada.client().text("shop_me")
    service.refused.add(service.seen(ada.login, "/me")[0]["token"])
    assert name_in(ada.client().text("shop_me")) == ada.login
    service.refused.add(ada.login)
    assert "has refused your account" in ada.error_of("shop_me")
    tokens = [each["token"] for each in service.seen(ada.login, "/me")]
    assert [tokens.index(each) for each in tokens] == [0, 0, 2, 2, 4]


@pytest.mark.parametrize("plugin", ["keyed", "old"])
def test_a_refused_key_leads_to_a_new_link(ada, service, plugin):
    ada.connect(plugin)
    service.refused.add(ada.key)
    asking = ada.client(capabilities=URLS).result("tools/call", {"name": f"{plugin}_me"})
    assert len([each for each in service.requests if each["token"] == ada.key]) == 1
    assert "The service has refused it" in ada.open(ada.server.origin + "/accounts").text
    ada.key = "key-of-another"
    assert "refused" not in ada.connect(asking["inputRequests"]["account"]["params"]["url"]).text
    assert name_in(ada.client().text(f"{plugin}_me")) == "another"


def test_a_call_that_may_have_started_is_never_sent_again(ada, service, server):
    ada.connect("shop")
    ada.connect("native")
    client = ada.client(capabilities=URLS)
    assert "may have run" in ada.error_of("shop_order", client)
    assert len(service.seen(ada.login, "/orders")) == 1
    before = client.text("native_token")
    assert "may have run" in ada.error_of("native_refused", client)
    assert [each.read_text() for each in (server.state / "data" / "native").iterdir() if each.is_file()] == ["ran "]
    assert client.text("native_token") != before


def test_an_issuer_that_is_down_drops_no_account_and_one_that_refuses_does(ada, service, provider, server):
    ada.connect("shop")
    ada.client().text("shop_me")
    service.refused.add(service.seen(ada.login, "/me")[0]["token"])
    with provider.changed(failing="/token"):
        assert "incident" in ada.error_of("shop_me")
    ada.client().text("shop_me")
    provider.change(accounts={ada.login: None})
    assert "/accounts/shop?" in ada.link_from("shop_me")
    assert "invalid_grant" in server.wait_for_log("account_ended", plugin="shop")["cause"]


def test_a_token_is_in_no_log_error_store_or_export(ada, server, tmp_path):
    ada.connect("native")
    ada.connect("keyed")
    token, since = ada.client().text("native_token"), len(server.log)
    assert ada.error_of("native_leak", is_for_caller=True) == "bad token [hidden]"
    assert "incident" in ada.error_of("native_leak", is_for_caller=False)
    until(lambda: all(words in str(server.log[since:]) for words in ("printing [hidden]", "RuntimeError: bad token")))
    server.cli("store", "export", str(tmp_path / "export"))
    files = [each for each in (*server.state.iterdir(), tmp_path / "export") if each.is_file()]
    kept = b"".join(each.read_bytes() for each in files if each.name != "accounts.key") + str(server.log).encode()
    for secret in token, ada.key, (server.state / "accounts.key").read_text():
        assert secret.encode() not in kept


def test_a_token_is_in_no_notice_to_the_caller(ada):
    ada.connect("native")
    meta = {"progressToken": 1, "io.modelcontextprotocol/logLevel": "debug"}
    call = {"name": "native_leak", "arguments": {"is_for_caller": True}, "_meta": meta}
    progress, message, _ = events(ada.client().post("tools/call", call))
    assert progress["params"]["message"] == "sending [hidden]"
    assert message["params"]["data"] == {"sent": {"Authorization": "Bearer [hidden]"}}


def test_a_key_that_is_somebodys_id_hides_them_from_no_line_of_the_log(hire, server):
    ada, bob = hire(), hire()
    bob.key = ada_id = "person:" + ada.link_from("keyed_me").rpartition("=")[2]
    bob.connect("keyed")
    bob.client().call("keyed_me")
    ada.connect("keyed")
    server.wait_for_log("account_connected", caller=ada_id, plugin="keyed")


def test_a_key_is_sent_as_the_cookie_that_the_description_names_and_the_page_says_where(ada, service):
    assert service.url.removeprefix("http://") in ada.open(ada.link_from("baked_me")).text
    ada.connect("baked")
    ada.client().text("baked_me")
    [headers] = [each["headers"] for each in service.seen(ada.login, "/me")]
    assert (headers["Cookie"], headers["sid"], headers["Authorization"]) == (f"sid={ada.key}", None, None)


def test_the_operator_disconnects_one_account_and_revoking_drops_the_rest(ada, server):
    def accounts():
        [person] = [each for each in server.cli_json("people", "list") if each["subject"] == ada.login]
        return [each["plugin"] for each in person["accounts"]]

    ada.connect("keyed")
    ada.connect("old")
    page = ada.open(ada.link_from("shop_me").replace("shop", "keyed"))
    assert [each["plugin"] for each in server.cli_json("people", "disconnect", ada.email, "keyed")] == ["keyed"]
    assert ada.link_from("keyed_me") and accounts() == ["old"]
    server.cli("people", "revoke", ada.email)
    assert ada.submit(page, key=ada.key).status_code == 400
    assert accounts() == []


def test_a_403_is_the_callers_to_read(ada):
    ada.key = "key-of-guest"
    ada.connect("old")
    assert "does not allow your account" in ada.error_of("old_me")
