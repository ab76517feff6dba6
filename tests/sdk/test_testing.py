import psutil
import pytest
from pydantic import BaseModel, Field, SecretStr

from mcphost import Plugin
from mcphost.testing import PluginClient, PluginFailed, Refused, caller
from tests.support.server import HEADER

SOURCE = """
    import os
    from typing import Annotated

    @plugin.tool
    def whoami(ctx: Context):
        return ctx.principal.id

    @plugin.tool(scopes=["subject:write"])
    def divide(by: int):
        return 1 / by

    @plugin.tool
    def pid(sure: Annotated[bool, Elicit("Sure?")]):
        return os.getpid()
"""


def test_a_call_is_made_as_any_principal_under_the_real_scopes(start_source):
    client = start_source(SOURCE)
    writer = caller("ada", "subject:write")
    assert client.call("whoami", principal=caller("bob", "subject")).text == "test:bob"
    assert list(client.tools(principal=writer)) == ["divide"]
    with pytest.raises(Refused) as refused:
        client.call("whoami", principal=writer)
    assert refused.value.reason == "insufficient_scope"


def test_a_failure_shows_the_real_traceback(start_source):
    with pytest.raises(
        PluginFailed, match=r'(?s)^ZeroDivisionError.*subject.py", line \d+, in divide\n +return 1 / by'
    ):
        start_source(SOURCE).call("divide", {"by": 0})


def test_an_unanswered_question_says_how_to_answer_it(start_source):
    with pytest.raises(LookupError, match="asks for sure: pass it in answers="):
        start_source(SOURCE).call("pid")


def test_closing_leaves_no_process_or_folder(start_source):
    client = start_source(SOURCE)
    pid = int(client.call("pid", answers={"sure": {"action": "accept", "content": {"value": True}}}).text)
    client.close()
    assert not psutil.pid_exists(pid) and not client.data_dir.exists()


def test_a_plugin_that_is_not_installed_is_an_error(start_plugin):
    with pytest.raises(PluginFailed, match="no installed package provides it"):
        start_plugin("absent")


def test_a_relative_path_and_options_work(start_plugin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "near.py").write_text("import mcphost\nplugin = mcphost.Plugin()\nplugin.tool(lambda: 1, name='one')")
    assert start_plugin("near.py", prefix="my_").call("my_one").text == "1"


def test_a_file_need_not_be_named_like_a_plugin(start_plugin, tmp_path):
    (file := tmp_path / "_my plugin.py").write_text(f"{HEADER}plugin.tool(lambda: 'hi', name='greet')")
    client = start_plugin(file)
    assert (client.name, client.call("greet").text) == ("my_plugin", "hi")


def test_a_plugin_object_is_refused_with_what_to_pass():
    with pytest.raises(TypeError, match=r"pass its file's path.*not a Plugin"):
        PluginClient(Plugin())


def test_models_are_settings_and_arguments_with_their_real_secrets(start_source):
    class Login(BaseModel):
        api_key: SecretStr = Field(alias="key", exclude=True)

    source = """
        @plugin.tool
        def echo(ctx: Context, key: str = "", logins: list[dict] = []):
            return [ctx.settings, key, logins]
    """
    client = start_source(source, settings=Login(key="one"))
    assert client.call("echo", Login(key="two")).structured == [{"key": "one"}, "two", []]
    assert client.call("echo", {"logins": [Login(key="three")]}).structured[2] == [{"key": "three"}]
