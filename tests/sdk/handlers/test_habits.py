"""What authors bring from other libraries works, or is refused with what to write instead."""

from pathlib import Path

import pytest
from mcp import types
from mcp.server import mcpserver

from mcphost import Audio, Image, Plugin
from mcphost.sdk.adapters.native import NativeAdapter
from mcphost.sdk.errors import DeclarationError
from mcphost.sdk.handlers.results import resource_result, tool_result
from mcphost.testing import PluginFailed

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


@pytest.mark.parametrize("value", [TEXT, [TEXT], [Image(b""), TEXT], mcpserver.Image(data=b"x", format="png")])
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
