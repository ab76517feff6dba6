import importlib.metadata
import shutil
import sys

import grimp
import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.utils import canonicalize_name

from mcphost.hosting.environments.sdk_supply import sdk_requirements
from mcphost.hosting.errors import PluginFailure
from mcphost.manage.sources import hide_credentials, is_package_path, to_remember
from tests.support.ecosystem import environments, listed
from tests.support.packages import tool_returning, write_wheel


@pytest.fixture
def installed(idle, tmp_path):
    source = "import os\n" + tool_returning("which", "'1'") + tool_returning("crash", "os._exit(1)")
    wheel = write_wheel(tmp_path, "acme-demo", "1", source, plugins=["demo"])
    idle.cli("plugins", "install", str(wheel))
    return idle


def test_an_environment_gets_exactly_the_libraries_that_the_sdk_imports():
    graph = grimp.build_graph("mcphost", include_external_packages=True, cache_dir=None)
    # An object's own library brings what its adapter needs, and the HTTP adapters run on the host's Python.
    adapters = "adapters.objects", "adapters.remote", "adapters.openapi", "upstream"
    tracing = "handlers.traced_invocation", "handlers.span_provider"  # Only for a plugin that has OpenTelemetry.
    on_demand = tuple(f"mcphost.sdk.{each}" for each in (*adapters, *tracing))
    for module in [each for each in graph.modules if each.startswith(on_demand)]:
        graph.remove_module(module)
    imported = graph.find_upstream_modules("mcphost.sdk", as_package=True)
    libraries = {name.partition(".")[0] for name in imported} - {"mcphost", *sys.stdlib_module_names}
    owners = importlib.metadata.packages_distributions()
    needed = {canonicalize_name(owners.get(name, [name])[0]) for name in libraries}
    assert needed - {"pydantic-core"} == {each.name for each in sdk_requirements()}


@pytest.mark.parametrize(
    ("lost", "cause"), [("lib/*/site-packages/msgspec-*", "needs msgspec>="), ("bin", "Python that it was made with")]
)
def test_an_environment_that_cannot_run_this_sdk_is_reported_and_mended_by_upgrade(installed, lost, cause):
    shutil.rmtree(next(environments(installed)[0].glob(lost)))
    error = listed(installed)["demo"]["error"]
    assert cause in error
    assert error.endswith("run `mcphost plugins upgrade demo`")
    installed.cli("plugins", "upgrade", "demo")
    assert installed.cli("call", "which").stdout == "1\n"


def test_a_replacement_process_gets_its_own_hosts_sdk_after_another_install_has_linked_its(installed, tmp_path):
    (other := tmp_path / "other" / "mcphost").mkdir(parents=True)
    with installed:
        link = next(environments(installed)[0].glob("lib/*/site-packages/mcphost"))
        own = link.resolve()
        link.unlink()
        link.symlink_to(other)
        assert installed.client().call("crash").status_code == 500
        installed.wait_for_log("plugin_started", plugin="demo")
        assert (link.resolve(), installed.client().text("which")) == (own, "1")


def test_a_damaged_record_stops_commands_and_costs_no_environment(installed):
    record = installed.state / "environments" / "installed.json"
    record.write_text((whole := record.read_text())[:20])
    done = installed.cli("plugins", "list", check=False)
    assert done.returncode == 2
    assert "installed.json is damaged" in done.stderr
    record.write_text(whole)
    assert installed.cli("call", "which").stdout == "1\n"


@pytest.mark.parametrize("spec", ["", " ", "--index-url=x", "a\nb", "plugin.py"])
def test_what_is_not_a_package_never_reaches_uv(spec):
    with pytest.raises(PluginFailure):
        to_remember(spec)


def test_a_bare_name_is_a_path_only_if_a_project_is_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").mkdir()
    (tmp_path / "hello").mkdir()
    (tmp_path / "hello" / "pyproject.toml").touch()
    assert to_remember("hello[extra]") == f"{tmp_path}/hello[extra]"
    assert not any(map(is_package_path, ["notes", "a>=1", "a @ file:///a", "git+https://example.com/a.git"]))


_SECRETS = st.text("abcXYZ019%/:_-", max_size=20).map("Q{}".format)


@given(_SECRETS, st.sampled_from(["git+https://me:{}@example.com/a.git@v1", "a @ https://example.com/a.whl?key={}"]))
def test_a_secret_in_a_url_is_hidden_and_the_rest_is_not(secret, pattern):
    source = pattern.format(secret)
    shown = hide_credentials(f"cannot fetch {source} today", source)
    assert "Q" not in shown
    assert "example.com/a." in shown


@pytest.mark.parametrize(
    "url", ["git+https://example.com:8080/a.git@v1", "git+https://example.com/a@main#subdirectory=b"]
)
def test_a_url_without_secrets_is_shown_whole(url):
    assert hide_credentials(url, url) == url
