"""A secret that a caller puts in the wrong place reaches neither the log nor the audit trail, whole or in part."""

import time

import pytest

from mcphost import secret_shape
from tests.support.audit import recorded
from tests.support.server import TOKEN, Server

LONG_SECRET = secret_shape.new("rt") + "second-half-of-a-refresh-token-" + "x" * 12
SECRETS = {"configured": TOKEN, "made": secret_shape.new("tk"), "long": LONG_SECRET}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("host"), {}) as running:
        yield running


@pytest.mark.parametrize("kind", SECRETS)
@pytest.mark.parametrize("before", [0, 190], ids=["at the start", "across the cut"])
def test_a_secret_in_a_method_name_is_hidden(server, kind, before):
    began = time.time()
    server.client(token="a-guess").post("/" * before + SECRETS[kind])
    [record] = recorded(server, since=began)
    line = server.wait_for_log("request", request_id=record.request_id)
    assert line["method"] == record.method == "/" * before + "[hidden]"


def test_the_last_of_many_secrets_is_hidden_although_the_search_ends_within_it(server):
    began = time.time()
    server.client(token="a-guess").post(" ".join([LONG_SECRET] * 11))  # Hiding ten brings the last one into view.
    [record] = recorded(server, since=began)
    line = server.wait_for_log("request", request_id=record.request_id)
    assert line["method"] == record.method == " ".join(["[hidden]"] * 11)


def test_all_of_a_long_secret_that_a_plugin_prints_is_hidden(serve):
    server = serve({"a": "@plugin.tool\ndef say(text: str) -> None:\n    print(text, flush=True)"})
    server.client().call("say", text=f"got {LONG_SECRET} from it")
    assert server.wait_for_log("plugin_output")["line"] == "got [hidden] from it"
