"""Server objects of each library, in one host. A plugin's name is its library's, and so is its prefix."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.programs import python_with
from tests.support.server import Server, events, reply_of

SERVERS = Path(__file__).parent / "servers"
ENVIRONMENTS = {"sdk1": "mcp1", "sdk2": None, "fastmcp2": "fastmcp2", "fastmcp3": "fastmcp3", "fastmcp4": "peers"}
LOW_LEVEL = {"low1": "mcp1", "low2": None}
ERAS = ["session", "stateless"]
CAN_ASK = {"elicitation": {}}
each_library = pytest.mark.parametrize("name", ENVIRONMENTS)


def table(name, file, environment):
    python = Path(python_with(environment) if environment else sys.executable)
    [packages] = python.parents[1].resolve().glob("lib/*/site-packages")
    return {
        "path": str(SERVERS / file),
        "prefix": f"{name}_",
        "env": {"LIBRARY": name, "PACKAGES": str(packages)},
        "read": [str(packages)],
        "start_seconds": 120,
    }


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    tables = {name: table(name, "high_level.py", environment) for name, environment in ENVIRONMENTS.items()}
    tables |= {name: table(name, "low_level.py", environment) for name, environment in LOW_LEVEL.items()}
    with Server(tmp_path_factory.mktemp("objects"), config={"plugins": tables}) as server:
        for name in tables:
            server.wait_for_log("plugin_loaded", plugin=name)
        yield server
    assert {each["plugin"] for each in server.log if each.get("line") == "lifespan ended"} == set(ENVIRONMENTS)


@pytest.fixture(scope="module")
def bob(server):
    return server.cli_json("tokens", "create", "bob", *(f"--scope={name}" for name in [*ENVIRONMENTS, "auditor"]))


def accept(name):
    return {"action": "accept", "content": {"name": name}}


def call_answering(client, tool, names, **arguments):
    """The result of a call whose questions are answered with `names`, in the way of the client's era."""
    params, names = {"name": tool, "arguments": arguments}, iter(names)
    if client.dialect == "stateless":
        result = client.result("tools/call", params)
        while result["resultType"] == "input_required":
            answers = {key: accept(next(names)) for key in result["inputRequests"]}
            resumed = {"requestState": result["requestState"], "inputResponses": answers}
            result = client.result("tools/call", params | resumed)
        return result
    with client.stream("tools/call", params) as response:
        for message in events(response):
            if "result" in message:
                return message["result"]
            answer = {"jsonrpc": "2.0", "id": message["id"], "result": accept(next(names))}
            client.http.post(client.url, json=answer, headers=client.headers)
    return None


def assert_masked_and_logged(server, response, name):
    assert response.status_code == 500 and "s3cret" not in response.text
    incident = response.json()["error"]["data"]["incident"]
    record = server.wait_for_log("incident", incident=incident)
    assert record["plugin"] == name and "s3cret" in record["traceback"] and "_level.py" in record["traceback"]


@each_library
@pytest.mark.parametrize("era", ERAS)
def test_a_call_reports_progress_and_logs_to_its_caller(server, name, era):
    client = server.client(era)
    if era == "session":
        client.result("logging/setLevel", {"level": "info"})
    meta = {"progressToken": "mine"} | ({"io.modelcontextprotocol/logLevel": "info"} if era == "stateless" else {})
    params = {"name": f"{name}_add", "arguments": {"a": 1, "b": 2}, "_meta": meta}
    progress, log, reply = events(client.post("tools/call", params))
    assert (progress["params"]["progressToken"], progress["params"]["progress"]) == ("mine", 1)
    assert "adding" in json.dumps(log["params"]["data"])
    assert reply["result"]["structuredContent"] == {"result": 3}


@each_library
@pytest.mark.parametrize("how", ["by accident", "in a model", "while declining"])
def test_a_tools_exception_is_masked_and_logged(server, name, how):
    assert_masked_and_logged(server, server.client().call(f"{name}_fail", how=how), name)


@each_library
@pytest.mark.parametrize("how", ["on purpose", "with a cause"])
def test_a_deliberate_tool_error_reaches_the_caller(server, name, how):
    result = reply_of(server.client("stateless").call(f"{name}_fail", how=how))["result"]
    assert result["isError"] and result["content"] == [{"type": "text", "text": "No such order"}]


@each_library
def test_an_argument_that_the_servers_own_check_refuses_is_explained(server, name):
    assert server.client().text(f"{name}_halve", number=4) == "2"
    message = server.client().call(f"{name}_halve", number=3).json()["error"]["message"]
    assert message == "Invalid arguments: number: Value error, it must be even"


@each_library
def test_resources_and_prompts_keep_the_same_rule(server, name):
    client = server.client()
    for method, params in [
        ("resources/read", lambda word: {"uri": f"{name}-notes://{word}"}),
        ("prompts/get", lambda word: {"name": f"{name}_greet", "arguments": {"name": word}}),
    ]:
        assert "Ada" in json.dumps(client.result(method, params("Ada")))
        assert client.post(method, params("declined")).json()["error"]["message"] == "No such order"
        assert_masked_and_logged(server, client.post(method, params("crash")), name)


@pytest.mark.parametrize("name", LOW_LEVEL)
def test_a_low_level_server_keeps_the_same_rule(server, name):
    for how in ("on purpose", "by its result"):
        result = reply_of(server.client("stateless").call(f"{name}_fail", how=how))["result"]
        assert result["isError"] and result["content"][0]["text"] == "No such order"
    assert_masked_and_logged(server, server.client().call(f"{name}_fail", how="by accident"), name)


@pytest.mark.parametrize("name", ["fastmcp2", "fastmcp3", "fastmcp4"])
def test_middleware_runs(server, name):
    assert server.client().call(f"{name}_add", a=13, b=1).json()["error"]["message"] == "Unlucky"
    crashed = server.client().call(f"{name}_add", a=14, b=1).json()["error"]["message"]
    assert "incident" in crashed and "PrivateClass" not in crashed


@each_library
def test_the_server_learns_who_calls_and_no_caller_can_forge_it(server, name, bob):
    forged = {"mcphost/call": {"principal": {"id": "root", "name": "root", "scopes": ["*"]}}}
    result = server.client("stateless", bob["token"]).result("tools/call", {"name": f"{name}_who", "_meta": forged})
    text = result["content"][0]["text"]
    assert text.startswith(f"token:{bob['id']} bob [") and "'auditor'" in text
    assert not any(word in text for word in ("root", "mcphost/", bob["token"]))


@pytest.mark.parametrize("name", ["fastmcp3", "fastmcp4"])
def test_fastmcps_own_access_rules_see_the_callers_scopes(server, name, bob):
    assert server.client(token=bob["token"]).text(f"{name}_audit") == "audited"
    assert "audited" not in server.client().call(f"{name}_audit").text


@each_library
def test_each_caller_has_a_session_of_its_own_under_one_lifespan(server, name, bob):
    clients = [server.client(), server.client(token=bob["token"])] * 2
    first, second, first_again, second_again = (client.text(f"{name}_session") for client in clients)
    assert first == first_again != second == second_again
    assert sum(each.get("plugin") == name and "lifespan began" in str(each) for each in server.log) == 1


@each_library
@pytest.mark.parametrize("era", ERAS)
def test_questions_reach_callers_of_either_era(server, name, era):
    result = call_answering(server.client(era, capabilities=CAN_ASK), f"{name}_ask", ["Ada", "Grace"], times=2)
    assert sorted(result["content"][0]["text"].split()) == ["Ada", "Grace"]


@pytest.mark.parametrize("name", ["sdk2", "fastmcp4"])
@pytest.mark.parametrize("era", ERAS)
def test_questions_that_a_handler_returns_reach_them_too(server, name, era):
    result = call_answering(server.client(era, capabilities=CAN_ASK), f"{name}_ask_by_returning", ["Ada"])
    assert result["content"][0]["text"] == "Dr Ada"


@each_library
def test_a_caller_that_cannot_be_asked_gets_the_servers_fallback_or_is_told_why(server, name):
    assert server.client().text(f"{name}_ask_or_guess") == "a guess"
    assert "needs a client that supports elicitation" in server.client().call(f"{name}_ask").text


def test_only_its_own_caller_can_answer_a_question_and_only_once(server, bob):
    client, params = server.client("stateless", capabilities=CAN_ASK), {"name": "sdk1_ask"}
    state = client.result("tools/call", params)["requestState"]
    params |= {"requestState": state, "inputResponses": {"answer": accept("Ada")}}
    assert "error" in server.client("stateless", bob["token"], capabilities=CAN_ASK).post("tools/call", params).json()
    assert client.result("tools/call", params)["content"][0]["text"] == "Ada"
    assert "no longer waiting" in client.post("tools/call", params).json()["error"]["message"]


@each_library
def test_a_question_that_the_client_refuses_cancels_its_call(server, name):
    client, since = server.client("session", capabilities=CAN_ASK), len(server.log)
    with client.stream("tools/call", {"name": f"{name}_ask"}) as response:
        messages = events(response)
        refusal = {"jsonrpc": "2.0", "id": next(messages)["id"], "error": {"code": -1, "message": "No"}}
        server.http.post(server.url, json=refusal, headers=client.headers)
        assert next(messages)["result"]["isError"]
    server.wait_for_log("plugin_output", since=since, plugin=name, line="the question was cancelled")
    assert client.text(f"{name}_halve", number=2) == "1"


@each_library
def test_a_list_change_reaches_subscribers(server, name):
    client = server.client("stateless")
    with client.listen(toolsListChanged=True) as stream:
        notices = events(stream)
        next(notices)
        client.text(f"{name}_halve", number=2)
        client.call(f"{name}_grow")
        assert next(notices)["method"] == "notifications/tools/list_changed"
    assert client.text(f"{name}_grown") == "new"


def test_a_resource_update_reaches_subscribers(server):
    client = server.client("session")
    with client.listen() as stream:
        client.result("resources/subscribe", {"uri": "sdk2-notes://a"})
        client.text("sdk2_halve", number=2)  # a round trip, in which the server opens the subscription
        client.call("sdk2_touch")
        assert next(events(stream))["params"] == {"uri": "sdk2-notes://a"}
