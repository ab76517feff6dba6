"""Importing what a plugin's package or file exports."""

import importlib.util
import inspect
import os
import pkgutil
import sys
import traceback
from importlib.machinery import SourceFileLoader
from pathlib import Path

from mcphost.protocol.channel import ENTRY_POINT_GROUP
from mcphost.sdk.adapters.objects.recognition import is_server_object
from mcphost.sdk.conversion.pydantic_internals import accept_standard_typed_dicts
from mcphost.sdk.errors import DeclarationError
from mcphost.sdk.plugin import Plugin

# stevedore's disk cache tells times apart only to two minutes, so it can miss an upgrade, and its `.disable` file stops
# only writes. It chooses the folder on import, so it is shown one that cannot exist: it then reads and writes nothing.
_environment = dict(os.environ)
os.environ.update(HOME=os.devnull, XDG_CACHE_HOME=os.devnull)
from stevedore import DriverManager  # noqa: E402

os.environ.clear()
os.environ.update(_environment)

_SERVER_NAMES = ("mcp", "server", "app")


def load_export(name: str, path: str | None, reference: str | None = None, entry_point: str | None = None) -> object:
    """The `plugin` or server object of the file at `path`, else what `reference` or the entry point refers to."""
    accept_standard_typed_dicts()
    del sys.argv[1:]  # A module may parse its command line as it is imported.
    try:
        if path:
            return _from_file(Path(path))
        if reference:
            named = pkgutil.resolve_name(reference)
            return named() if inspect.isfunction(named) else named  # A package may build its server in a function.
        return DriverManager[object](ENTRY_POINT_GROUP, entry_point or name).driver
    except KeyError as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if frame.f_locals.get("self") is not os.environ:
            raise
        raise DeclarationError(
            f"the environment variable {error} is not set: a plugin gets only those that `env` under "
            f"[plugins.{name}] lists; or declare Plugin(settings=...) and read ctx.settings"
        ) from error


def _from_file(path: Path) -> object:
    # The module keeps its own name, so that multiprocessing can find its functions, unless that would hide a library.
    location = path.parent if path.name == "__init__.py" else path
    is_taken = "." in location.stem or _is_another_module(location.stem, path)
    name = "mcphost_file_plugin" if is_taken else location.stem
    sys.path.append(str(location.parent))
    spec = importlib.util.spec_from_file_location(name, path, loader=SourceFileLoader(name, str(path)))
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # This avoids the bytecode cache, which misses an edit of equal length within one second.
    exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    plugins = [key for key, value in vars(module).items() if type(value) is Plugin]
    if plugins and not hasattr(module, "plugin"):
        raise DeclarationError(f"the Plugin in {path} is called `{plugins[0]}`: name it `plugin`")
    plugin = getattr(module, "plugin", None)
    servers = {key: value for key, value in vars(module).items() if is_server_object(value)}
    if isinstance(plugin, Plugin) or not servers:
        return plugin
    if len(set(map(id, servers.values()))) > 1 and servers.keys().isdisjoint(_SERVER_NAMES):
        raise DeclarationError(f"{path} has the servers {', '.join(servers)}: name the one to serve `mcp`")
    return next(servers[key] for key in (*_SERVER_NAMES, *servers) if key in servers)


def _is_another_module(name: str, path: Path) -> bool:
    found = None if name in sys.modules else importlib.util.find_spec(name)
    return name in sys.modules or bool(found and found.origin and Path(found.origin).resolve() != path.resolve())
