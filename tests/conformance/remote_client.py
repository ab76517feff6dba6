"""The client that the suite's client scenarios run: a host with the scenario's server as a remote plugin."""

import json
import os
import sys
import tempfile

from tests.support.server import Server, reply_of


def filled(question):
    """What a person's client sends when they accept a form as it stands."""
    fields = question["params"]["requestedSchema"]["properties"].items()
    return {"action": "accept", "content": {name: field.get("default", True) for name, field in fields}}


def call(client, name, arguments):
    params = {"name": name, "arguments": arguments}
    result = reply_of(client.post("tools/call", params)).get("result", {})
    while result.get("resultType") == "input_required":
        answers = {key: filled(question) for key, question in result["inputRequests"].items()}
        params |= {"inputResponses": answers, "requestState": result["requestState"]}
        result = client.result("tools/call", params)


def planned_calls(scenario, context, tools):
    if "toolCalls" in context:
        return [(call["name"], call["arguments"]) for call in context["toolCalls"]]
    if scenario == "json-schema-2020-12-preservation":
        return [("json_schema_echo", {"schema": tools["json_schema_2020_12_tool"]["inputSchema"]})]
    examples = {"string": "text", "number": 2, "integer": 2, "boolean": True}
    schemas = {name: tool["inputSchema"] for name, tool in tools.items()}
    return [
        (name, {key: examples[schema["properties"][key]["type"]] for key in schema.get("required", [])})
        for name, schema in schemas.items()
    ]


def main(url):
    scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    oauth = {"oauth": {key: context[key] for key in ("client_id", "client_secret")}} if "client_id" in context else {}
    config = {"plugins": {"remote": {"url": url, **oauth}}}
    with tempfile.TemporaryDirectory() as folder, Server(folder, config=config) as host:
        # A plain caller sends none of the headers that the `http-` scenarios look for, so the host must make them.
        client = host.client("plain" if scenario.startswith("http-") else "stateless", capabilities={"elicitation": {}})
        tools = {tool["name"]: tool for tool in client.result("tools/list")["tools"]}
        for name, arguments in planned_calls(scenario, context, tools):
            call(client, name, arguments)
        for resource in client.result("resources/list")["resources"]:
            client.result("resources/read", {"uri": resource["uri"]})
        for prompt in client.result("prompts/list")["prompts"]:
            client.result("prompts/get", {"name": prompt["name"]})
    print(*host.log, sep="\n", file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1])
