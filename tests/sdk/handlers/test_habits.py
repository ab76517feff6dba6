"""What authors bring from other libraries works, or is refused with what to write instead."""

import subprocess
from pathlib import Path

import pytest
from mcp import types
from mcp.server import mcpserver

from mcphost import Audio, Image, Plugin, ToolError
from mcphost.sdk.adapters.native import NativeAdapter
from mcphost.sdk.errors import DeclarationError
from mcphost.sdk.handlers.other_libraries import as_own_error
from mcphost.sdk.handlers.results import resource_result, tool_result
from mcphost.testing import PluginFailed
from tests.support.programs import ROOT, python_with

TEXT = types.TextContent(type="text", text="hi")
OWN_TYPES = "mcphost's own Image, Audio, EmbeddedResource or Link"


def load(handler):
    plugin = Plugin()
    plugin.tool(handler)
    return NativeAdapter(plugin, Path(), print).describe()


@pytest.mark.parametrize(
    "hint",
    [
        mcpserver.Context,
        mcpserver.Context | None,
        mcpserver.Context[dict, None],
        type("Context", (), {"__module__": "fastmcp.server.context"}),
    ],
)
def test_another_librarys_context_fails_the_load(hint):
    def f(ctx: hint): ...

    with pytest.raises(DeclarationError, match=r"tool f: parameter ctx: .*import Context from mcphost"):
        load(f)


@pytest.mark.parametrize("hint", [list[types.TextContent], types.CallToolResult, mcpserver.Image | None])
def test_another_librarys_content_as_a_return_type_fails_the_load(hint):
    def f() -> hint: ...

    with pytest.raises(DeclarationError, match=f"tool f: return type: .*{OWN_TYPES}"):
        load(f)


@pytest.mark.parametrize("value", [TEXT, [TEXT], [Image(b"GIF89a"), TEXT], mcpserver.Image(data=b"x", format="png")])
def test_another_librarys_content_fails_the_call(value):
    with pytest.raises(TypeError, match=OWN_TYPES):
        tool_result(value, False)
    with pytest.raises(TypeError, match=OWN_TYPES):
        resource_result(value, "a://b", None)


def test_an_authors_own_types_may_have_the_same_names():
    class Context(types.Icon): ...

    class File(types.Icon): ...

    def f(context: Context) -> File: ...

    assert len(load(f)["tools"]) == 1
    assert tool_result(File(src="a"), False).structured_content


@pytest.mark.parametrize("kind", [Image, Audio])
def test_media_takes_bytes_and_a_mime_type(kind):
    with pytest.raises(TypeError, match=r"takes bytes, not str; .*read_bytes"):
        kind("chart.png")
    with pytest.raises(ValueError, match=r"a MIME type such as .*, not 'png'"):
        kind(b"x", "png")


def test_annotations_may_be_a_model(start_source):
    client = start_source("""
        from mcp.types import Annotations, ToolAnnotations
        plugin.tool(lambda: 1, name="f", annotations=ToolAnnotations(readOnlyHint=True))
        plugin.resource("a://b", annotations=Annotations(priority=1))(lambda: "")
    """)
    assert client.tools()["f"]["annotations"] == {"readOnlyHint": True}
    assert client.request("resources/list").result["resources"][0]["annotations"] == {"priority": 1}


def test_the_log_asks_for_named_fields_and_standard_logging_becomes_output(start_source):
    client = start_source("""
        import logging

        @plugin.tool
        def f(level: str, ctx: Context):
            logging.getLogger("mine").info("quiet")
            logging.getLogger("mine").warning("loud")
            getattr(ctx.log, level)("got %s", 1)
    """)
    for level in ("info", "exception"):
        with pytest.raises(PluginFailed, match=r"^TypeError: .*use named fields"):
            client.call("f", {"level": level})
    client.close()
    assert {record["line"] for record in client.log if record["event"] == "plugin_output"} == {"loud"}


@pytest.mark.parametrize(
    ("kind", "data", "mime_type"),
    [
        (Image, b"\x89PNG\r\n\x1a\n", "image/png"),
        (Image, memoryview(b"\xff\xd8\xff\xe0"), "image/jpeg"),
        (Image, b"RIFF\n\0\0\0WEBP", "image/webp"),
        (Image, b'<?xml version="1.0"?>\n<!DOCTYPE svg>\n<svg/>', "image/svg+xml"),
        (Audio, b"RIFF\0\0\0\0WAVE", "audio/wav"),
        (Audio, b"ID3\4", "audio/mpeg"),
        (Audio, b"OggS", "audio/ogg"),
    ],
)
def test_the_type_of_media_is_read_from_its_data(kind, data, mime_type):
    assert kind(data).mime_type == mime_type


def test_media_is_never_given_a_type_that_its_data_contradicts():
    assert Image(b"\xff\xd8\xff\xe0", "image/png").mime_type == "image/jpeg"
    assert Image(b"\x89PNG", "image/apng").mime_type == "image/apng"
    with pytest.raises(ValueError, match="pass a mime_type"):
        Image(b"%PDF")


def test_the_official_sdks_errors_mean_what_they_mean_there(start_source):
    client = start_source("""
        from mcp.server.mcpserver import exceptions

        @plugin.tool
        def fail(name: str):
            raise type("Mine", (getattr(exceptions, name),), {})("the cause")
    """)
    for name, text in {"ToolError": "the cause", "ResourceNotFoundError": "Not found."}.items():
        reply = client.call("fail", {"name": name})
        assert (reply.is_error, reply.text) == (True, text)
    with pytest.raises(PluginFailed):
        client.call("fail", {"name": "UnexpectedToolError"})


@pytest.mark.parametrize(
    ("environment", "module"), [("peers", "fastmcp.exceptions"), ("mcp1", "mcp.server.fastmcp.exceptions")]
)
def test_the_tool_errors_of_fastmcp_and_the_older_sdk_are_tool_errors(environment, module):
    script = f"""if True:
        from {module} import ToolError
        from mcphost.sdk.handlers.other_libraries import as_own_error
        print(type(error := as_own_error(ToolError("the cause"))), error)
    """
    printed = subprocess.check_output([python_with(environment), "-c", script], cwd=ROOT, text=True)
    assert printed == f"{ToolError} the cause\n"


def test_an_unrelated_class_called_tool_error_stays_masked():
    error = type("ToolError", (Exception,), {"__module__": "agents"})("s3cret")
    assert as_own_error(error) is error
