"""What the official conformance suite expects a server to offer, as an ordinary plugin."""

import asyncio
import base64
import io
import itertools
import json
import wave
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from mcphost import (
    Audio,
    Context,
    Elicit,
    EmbeddedResource,
    Image,
    InputRequired,
    ListRoots,
    Plugin,
    Root,
    Sample,
    ToolError,
)

plugin = Plugin()

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)


# Content.


@plugin.tool
def test_simple_text() -> str:
    return "This is a simple text response for testing."


@plugin.tool
def test_image_content() -> Image:
    return Image(PIXEL)


@plugin.tool
def test_audio_content() -> Audio:
    with wave.open(file := io.BytesIO(), "wb") as silence:
        silence.setparams((1, 2, 8000, 0, "NONE", ""))
        silence.writeframes(bytes(16))
    return Audio(file.getvalue())


@plugin.tool
def test_embedded_resource() -> EmbeddedResource:
    return EmbeddedResource("test://embedded-resource", "This is an embedded resource content.")


@plugin.tool
def test_multiple_content_types():
    data = EmbeddedResource("test://mixed-content-resource", '{"test":"data","value":123}', "application/json")
    return ["Multiple content types test:", Image(PIXEL), data]


@plugin.tool
def test_error_handling() -> str:
    raise ToolError("This tool intentionally returns an error for testing")


# Notifications.


@plugin.tool(name="test_logging_tool")
@plugin.tool
async def test_tool_with_logging(ctx: Context) -> str:
    for message in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        ctx.notify(message)
        await asyncio.sleep(0.05)
    return "Logged three messages."


@plugin.tool
async def test_tool_with_progress(ctx: Context) -> str:
    for done in (0, 50, 100):
        ctx.progress(done, 100)
        await asyncio.sleep(0.05)
    return "Reported progress."


serial_numbers = itertools.count(1)


@plugin.tool
def test_trigger_tool_change() -> str:
    plugin.tool(test_simple_text, name=f"added_tool_{next(serial_numbers)}")
    return "Added a tool."


@plugin.tool
def test_trigger_prompt_change() -> str:
    plugin.prompt(test_simple_prompt, name=f"added_prompt_{next(serial_numbers)}")
    return "Added a prompt."


# Schemas and headers.


@plugin.tool(
    input_schema={
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {
            "address": {
                "$anchor": "addressDef",
                "type": "object",
                "properties": {"street": {"type": "string"}, "city": {"type": "string"}},
            }
        },
        "properties": {
            "name": {"type": "string"},
            "address": {"$ref": "#/$defs/address"},
            "contactMethod": {"type": "string", "enum": ["phone", "email"]},
            "phone": {"type": "string"},
            "email": {"type": "string"},
        },
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    }
)
def json_schema_2020_12_tool(arguments: dict) -> str:
    return json.dumps(arguments)


@plugin.tool
def test_custom_headers(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    return f"Region: {region}"


# Questions.


class Account(BaseModel):
    username: str = Field(description="User's response")
    email: str = Field(description="User's email address")


class Defaults(BaseModel):
    name: str = "John Doe"
    age: int = 30
    score: float = 95.5
    status: Literal["active", "inactive", "pending"] = "active"
    verified: bool = True


class Name(BaseModel):
    name: str


class Colour(BaseModel):
    color: str


class Confirmation(BaseModel):
    ok: bool


class Topic(BaseModel):
    context: str


OPTIONS = {"type": "string", "enum": ["option1", "option2", "option3"]}
TITLED = [{"const": f"value{number}", "title": f"Option {number}"} for number in (1, 2, 3)]
ENUMS = {
    "type": "object",
    "properties": {
        "untitledSingle": OPTIONS,
        "titledSingle": {"type": "string", "oneOf": TITLED},
        "legacyEnum": {"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
        "untitledMulti": {"type": "array", "items": OPTIONS},
        "titledMulti": {"type": "array", "items": {"anyOf": TITLED}},
    },
}
ASK_NAME = Elicit("What is your name?", Name)
ASK_GREETING = Sample("Generate a greeting", 50)


@plugin.tool
def test_sampling(prompt: str, reply: Annotated[str, Sample(lambda prompt: prompt, 100)]) -> str:
    return f"LLM response: {reply}"


@plugin.tool
def test_elicitation(message: str, account: Annotated[Account | None, Elicit(lambda message: message)]) -> str:
    return f"User response: {account}"


@plugin.tool
def test_elicitation_sep1034_defaults(form: Annotated[Defaults | None, Elicit("Check these values")]) -> str:
    return f"Elicitation completed: {form}"


@plugin.tool
def test_elicitation_sep1330_enums(form: Annotated[dict | None, Elicit("Choose", ENUMS)]) -> str:
    return f"Elicitation completed: {form}"


@plugin.tool(name="test_streaming_elicitation")
@plugin.tool
def test_input_required_result_elicitation(user_name: Annotated[Name, ASK_NAME]) -> str:
    return f"Hello, {user_name.name}!"


@plugin.tool(name="test_missing_capability")
@plugin.tool
def test_input_required_result_sampling(
    capital_question: Annotated[str, Sample("What is the capital of France?", 100)],
) -> str:
    return capital_question


@plugin.tool
def test_input_required_result_list_roots(client_roots: Annotated[list[Root], ListRoots()]) -> str:
    return f"Roots: {', '.join(root.uri for root in client_roots)}"


@plugin.tool(name="test_input_required_result_tampered_state")
@plugin.tool
def test_input_required_result_request_state(ctx: Context):
    if ctx.state is None:
        return InputRequired({"confirm": Elicit("Please confirm", Confirmation)}, state="state-ok")
    return f"{ctx.state}: {ctx.answers['confirm']}"


@plugin.tool
def test_input_required_result_multiple_inputs(
    user_name: Annotated[Name, ASK_NAME],
    greeting: Annotated[str, ASK_GREETING],
    client_roots: Annotated[list[Root], ListRoots()],
) -> str:
    return f"{greeting} {user_name.name}, in {len(client_roots)} roots"


@plugin.tool
def test_input_required_result_multi_round(ctx: Context):
    if "step1" in ctx.answers:
        question = Elicit("Step 2: What is your favorite color?", Colour)
        return InputRequired({"step2": question}, state=ctx.answers["step1"])
    if "step2" in ctx.answers:
        return f"{ctx.state} and {ctx.answers['step2']}"
    return InputRequired({"step1": Elicit("Step 1: What is your name?", Name)})


@plugin.tool
def test_input_required_result_capabilities(ctx: Context):
    questions = {"elicitation": ASK_NAME, "sampling": ASK_GREETING}
    usable = {name: question for name, question in questions.items() if name in ctx.client_capabilities}
    return InputRequired(usable) if usable and not ctx.answers else f"Answers: {dict(ctx.answers)}"


# Tasks.


class Consent(BaseModel):
    confirm: bool


@plugin.tool
def greet(name: str) -> str:
    return f"Hello, {name}!"


@plugin.tool(task=True)
async def slow_compute(seconds: float, label: str = "") -> str:
    await asyncio.sleep(seconds)
    return f"Computed {label}"


@plugin.tool(task="required")
async def failing_job() -> str:
    raise ToolError("The job has failed.")


@plugin.tool(task=True)
async def protocol_error_job() -> str:
    raise RuntimeError("a fault in the job")


@plugin.tool(task=True)
def confirm_delete(ctx: Context, filename: str):
    if not ctx.answers:
        return InputRequired({"confirm": Elicit(f"Delete {filename}?", Consent)})
    return f"Answered for {filename}: {ctx.answers['confirm']}"


@plugin.tool(task=True)
def multi_input(ctx: Context):
    if not ctx.answers:
        return InputRequired({"name": ASK_NAME, "confirm": Elicit("Go on?", Consent)})
    return f"Answers: {dict(ctx.answers)}"


@plugin.tool(task="required")
def test_tool_with_task(user_name: Annotated[Name, ASK_NAME]) -> str:
    return f"Hello, {user_name.name}!"


# Resources.


@plugin.resource("test://static-text")
def static_text() -> str:
    return "This is the content of the static text resource."


@plugin.resource("test://static-binary", mime_type="image/png")
def static_binary() -> bytes:
    return PIXEL


@plugin.resource("test://watched-resource")
def watched() -> str:
    return "Watch this resource."


@plugin.resource("test://template/{id}/data")
def templated(id: str) -> dict:
    return {"id": id, "templateTest": True, "data": f"Data for ID: {id}"}


# Prompts.


@plugin.prompt
def test_simple_prompt() -> str:
    return "This is a simple prompt for testing."


@plugin.prompt(complete={"arg1": ["paris", "park", "party"]})
def test_prompt_with_arguments(arg1: str, arg2: str) -> str:
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


@plugin.prompt
def test_prompt_with_embedded_resource(resourceUri: str):
    embedded = EmbeddedResource(resourceUri, "Embedded resource content for testing.")
    return [embedded, "Please process the embedded resource above."]


@plugin.prompt
def test_prompt_with_image():
    return [Image(PIXEL), "Please analyze the image above."]


@plugin.prompt
def test_input_required_result_prompt(
    user_context: Annotated[Topic, Elicit("What context should the prompt use?")],
) -> str:
    return f"Use this context: {user_context.context}"
