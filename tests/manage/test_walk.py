"""The author's guide from start to end, in a folder outside the checkout."""

import sys

from tests.support.ecosystem import environments, listed, use_official_client
from tests.support.operating import until
from tests.support.packages import run, steady_calls


def test_from_an_idea_to_an_installed_plugin_and_back(idle, tmp_path):
    server, project = idle, tmp_path / "hello"
    server.cli("plugins", "new", "hello", cwd=tmp_path)
    assert "3 passed" in run(sys.executable, "-m", "pytest", cwd=project)

    checked = server.cli("plugins", "check", ".", cwd=project).stdout
    assert checked.splitlines() == [
        "hello hello-plugin 0.1.0 (ok)",
        "  tools: hello_greet",
        "  resources: hello://about",
    ]
    assert not environments(server)

    installed = server.cli("plugins", "install", ".", cwd=project)
    assert "+ pydantic==" in installed.stderr
    assert installed.stdout == "Installed hello-plugin 0.1.0 (hello).\n"
    token = server.cli_json("tokens", "create", "me")["token"]

    with server:
        used = use_official_client(server.url, token, "auto", "hello_greet", {"name": "Ada"}, "hello://about")
        assert used == (["hello_greet"], "Hello, Ada!", "The hello plugin greets people.")

        source = project / "src" / "hello_plugin" / "__init__.py"
        source.write_text(source.read_text().replace("Hello,", "Howdy,"))
        with steady_calls(server, "hello_greet", name="Ada") as seen:
            server.cli("plugins", "upgrade", "hello")
        assert seen == {"Hello, Ada!", "Howdy, Ada!"}
        until(lambda: len(environments(server)) == 1)

        (note := server.state / "data" / "hello" / "note").write_text("kept")
        server.cli("plugins", "uninstall", "hello")
        assert server.client().tool_names() == []
        assert "hello" not in listed(server)
        until(lambda: not environments(server))
        assert note.read_text() == "kept"
