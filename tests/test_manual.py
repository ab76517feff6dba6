"""The manual covers the product, and points at what exists."""

import re

import click
import pytest

from mcphost.cli import main
from mcphost.config import Config, IssuerConfig, PluginConfig
from mcphost.config.approvals import ApprovalConfig
from mcphost.config.roles import RoleConfig, ToolSetConfig
from tests.support.programs import ROOT

NAMED = {"plugins": PluginConfig, "roles": RoleConfig, "toolsets": ToolSetConfig, "approvals": ApprovalConfig}
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("plugins/*/README.md"))]


def commands(command, words):
    if not isinstance(command, click.Group):
        yield " ".join(words), command
        return
    context = click.Context(command)
    for name in command.list_commands(context):
        yield from commands(command.get_command(context, name), [*words, name])


def test_every_setting_is_documented():
    sections = [field.annotation for name, field in Config.model_fields.items() if name not in NAMED]
    keys = {key for section in (*sections, *NAMED.values(), IssuerConfig) for key in section.model_fields}
    assert keys <= set(re.findall(r"`(\w+)`", (ROOT / "docs/configuration.md").read_text()))


def test_every_command_and_option_is_documented():
    page = (ROOT / "docs/commands.md").read_text()
    for line, command in commands(main, ["mcphost"]):
        options = [each.opts[0] for each in command.params if isinstance(each, click.Option)]
        assert f"`{line}" in page
        assert "--config" in options, line
        assert [option for option in options if f"`{option}" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], path


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/(.*?\.md)\)", PAGES[0].read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_architecture_page_names_files_that_exist():
    named = re.findall(r"`((?:\w+/)*\w+\.(?:py|lua))`", (ROOT / "docs/architecture.md").read_text())
    assert named
    assert [name for name in named if not (ROOT / "mcphost" / name).exists()] == []


def test_the_readme_plugin_works(start_plugin, tmp_path):
    (file := tmp_path / "hello.py").write_text(re.search(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL)[1])
    assert start_plugin(file).call("greet", {"name": "Ada"}).text == "Hello, Ada!"
