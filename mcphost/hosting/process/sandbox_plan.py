"""What a plugin process is given: its folders, environment and sandbox."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable
from functools import cached_property, lru_cache
from pathlib import Path

from mcphost.config import Config, ConfigError, PluginConfig
from mcphost.config.environment import read_environment
from mcphost.hosting.discovery import PluginSpec
from mcphost.hosting.environments.installations import Environments
from mcphost.hosting.environments.sdk_supply import OWN_PACKAGE, link_sdk
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.process.downloaders import offline_variables
from mcphost.hosting.process.personal_files import (
    INDEX_SETTINGS,
    agent_sockets,
    common_folders,
    homes,
    installation_of,
    personal_paths,
    real_paths,
    usual_tools,
)
from mcphost.hosting.process.upstream_plan import check_account_secret, plan_upstream
from mcphost.protocol.channel import Launch, Sandbox, filterable_machine

_CA_FILE_VARIABLES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_HARMLESS_VARIABLES = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "SSL_CERT_DIR")

# Read again and again by the C library and OpenSSL, and replaced by rename while the system runs.
_SYSTEM_FILES = ("resolv.conf", "hosts", "nsswitch.conf", "passwd", "group", "ld.so.cache", "localtime")

_DENIAL = re.compile("Permission denied|Operation not permitted|EACCES|EPERM|readonly database|unable to open")
_NO_NETWORK = re.compile("name resolution|Name or service not known|EAI_AGAIN|connection attempts failed")

_ever_personal: set[Path] = set()


def landlock_version() -> int:
    if sys.platform == "linux":
        import landlockpy

        with contextlib.suppress(OSError):  # a container's or a service's filter may refuse the call
            return landlockpy.abi_version()
    return 0


def missing_protections() -> list[str]:
    version = landlock_version()
    is_filtered = version >= 1 and filterable_machine() is not None
    present = {
        "hiding the host's files, environment and memory, and limiting writes": version >= 1,
        "refusing to truncate files": version >= 3,
        "closing TCP for network = false": is_filtered or version >= 4,
        "closing UDP for network = false": is_filtered,
        "refusing changes to the host's resource limits": is_filtered,
        "refusing to listen on the port that hosts share": version >= 4,
        "refusing signals to the host": version >= 6,
    }
    return [protection for protection, is_present in present.items() if not is_present]


def denial_hint(config: PluginConfig, text: str) -> dict[str, str]:
    """A log field for text that looks like the sandbox's doing."""
    if config.sandbox and (_DENIAL.search(text) or (not config.network and _NO_NETWORK.search(text))):
        settings = "`read`, `write`" if config.network else "`network = false`, `read`, `write`"
        return {"hint": f"if the sandbox denied this, see {settings} and `sandbox` in the plugin's configuration"}
    return {}


def base_environment(*more: str) -> dict[str, str]:
    names = [*_HARMLESS_VARIABLES, *_CA_FILE_VARIABLES, *more]
    return {name: os.environ[name] for name in names if name in os.environ}


class Surroundings:
    """What a search of the disk finds for every sandbox alike. Each launch has a search of its own."""

    def __init__(self, config: Config) -> None:
        self.config = config

    @cached_property
    def configured_private(self) -> list[Path]:
        return sorted(self.config.private_paths)

    @property
    def private(self) -> list[Path]:
        return [*self.configured_private, *_credentials()]

    @cached_property
    def real_private(self) -> set[Path]:
        return {path.resolve() for path in self.private}

    @cached_property
    def guarded(self) -> list[Path]:
        """Whoever can replace a link decides what the host reads through it."""
        return sorted({step.parent.resolve() / step.name for path in self.private for step in _steps_to(path)})

    @cached_property
    def personal(self) -> set[Path]:
        """What was found once stays hidden: a plugin can change a folder's mode, so that a search finds nothing."""
        _ever_personal.update(personal_paths())
        return set(_ever_personal)

    @cached_property
    def index_settings(self) -> set[Path]:
        return real_paths(INDEX_SETTINGS)

    @cached_property
    def homes(self) -> frozenset[Path]:
        return frozenset(homes())

    @cached_property
    def _shared_tools(self) -> set[Path]:
        return real_paths([*usual_tools(), *_host_code()])

    @cached_property
    def _common_folders(self) -> set[Path]:
        return common_folders()

    def tools(self, needed: Iterable[Path | str]) -> set[Path]:
        """What stays readable: the user's languages, the programs in PATH, the host's code, and what is `needed`."""
        return (self._shared_tools | real_paths(needed)) - self._common_folders

    @cached_property
    def own_python(self) -> set[Path]:
        """Its folders, if they are within the host's private ones."""
        return {
            path for path in real_paths([sys.prefix, sys.base_prefix]) if _is_within(path.parent, self.real_private)
        }


def plan_launch(spec: PluginSpec, surroundings: Surroundings) -> Launch:
    config = surroundings.config
    state = config.state_dir.resolve()
    data_dir, temp_root = state / "data" / spec.name, state / "tmp"
    try:
        for folder in (state, data_dir.parent, data_dir, temp_root):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise PluginFailure(f"cannot create {error.filename}: {error.strerror}") from None
    if spec.environment:  # another install of mcphost may have linked its own SDK since this one loaded
        link_sdk(Environments(config.state_dir).root / spec.environment)
    try:
        passed = read_environment(spec.config.env)
    except ConfigError as error:
        raise PluginFailure(f"env: {error}") from None
    inherited = base_environment() if spec.environment else base_environment("PYTHONPATH")
    if spec.environment and spec.config.command:  # A server may run the scripts of its dependencies.
        inherited["PATH"] = os.pathsep.join([str(Path(spec.python).parent), inherited.get("PATH", os.defpath)])
    program, working_dir = spec.kind.program(), _working_dir(spec.config, surroundings, data_dir)
    executable = program["command"][0] if spec.config.command else None
    executable = str(working_dir / executable) if executable and "/" in executable else executable
    check_account_secret(spec.config)
    return Launch(
        name=spec.name,
        **program,
        upstream=plan_upstream(spec.config, config.server.max_result_bytes) if spec.config.is_upstream else None,
        python=spec.python if spec.environment and not executable else None,
        environment=inherited | {"HOME": str(data_dir)} | offline_variables(spec) | passed,
        working_dir=str(working_dir),
        data_dir=str(data_dir),
        temp_root=str(temp_root),
        memory_mb=spec.config.memory_mb,
        sandbox=_plan_sandbox(spec, surroundings, passed, executable) if spec.config.sandbox else None,
    )


def _working_dir(table: PluginConfig, found: Surroundings, data_dir: Path) -> Path:
    if table.cwd is None:
        return found.config.base if os.access(found.config.base, os.X_OK) else data_dir
    folder = Path(os.path.realpath(table.cwd))
    if not (os.access(folder, os.X_OK) and folder.is_dir()):
        raise PluginFailure(f"cwd: {table.cwd} is not a folder that the host can enter")
    if _is_within(folder, real_paths(found.private)) and not folder.is_relative_to(data_dir):
        raise PluginFailure(f"cwd: {table.cwd} belongs to the host")
    return table.cwd


def _plan_sandbox(spec: PluginSpec, found: Surroundings, passed: dict[str, str], program: str | None) -> Sandbox | None:
    table, config = spec.config, found.config
    readable, writable = ([path.resolve() for path in paths] for paths in (table.read, table.write))
    for key, grants in (("read", readable), ("write", writable)):
        for grant in grants:
            for path in found.guarded:
                if grant.is_relative_to(path) or (key == "write" and path.is_relative_to(grant)):
                    raise PluginFailure(f"{key}: {grant} would expose {path}, which belongs to the host")
            if not grant.exists():
                raise PluginFailure(f"{key}: {grant} does not exist")
    # Passing on a variable such as SSH_AUTH_SOCK grants what it names.
    needed: list[Path | str] = [value for value in passed.values() if value.startswith("/")]
    needed += [file.parent for file in (config.file, table.path, table.openapi) if isinstance(file, Path)]
    needed += [table.cwd] if table.cwd else []
    needed += installation_of(program) if program else []
    # A command such as uvx needs the machine's index settings.
    personal = found.personal if table.command and not spec.environment else found.personal | found.index_settings
    if sandbox := _sandbox(found, personal, [*readable, *writable], found.tools(needed)):
        sandbox.writable, sandbox.network = list(map(str, writable)), table.network
        if spec.environment:
            sandbox.readable.append(str((Environments(config.state_dir).root / spec.environment).resolve()))
    return sandbox


def plan_build_sandbox(config: Config, source: Path | None) -> Sandbox | None:
    """A build gets the sandbox of a plugin with no settings. `source` is its folder, if it is local."""
    found = Surroundings(config)
    return _sandbox(found, found.personal | found.index_settings, [], found.tools([source] if source else []))


def _sandbox(found: Surroundings, personal: set[Path], granted: list[Path], tools: set[Path]) -> Sandbox | None:
    """A grant opens all the personal files below it, a tool's folder opens none, and neither opens the host's."""
    if not landlock_version():
        return None
    private, server = found.real_private, found.config.server
    settled = {*granted, *private}
    personal = {path for path in personal - tools if not _is_within(path, settled)}
    readable = {path for path in (*granted, *tools) if _is_within(path, personal) and not _is_within(path, private)}
    readable |= found.own_python
    hidden = personal | private
    socketless = {path for path in hidden if path.is_file()} | real_paths(_credentials())
    return Sandbox(
        hidden=sorted(map(str, hidden)),
        readable=sorted(map(str, readable)),
        socketless=sorted(map(str, socketless)),
        writable=[],
        network=True,
        host_port=server.port if server.share_port else None,
    )


def _is_within(path: Path, folders: set[Path]) -> bool:
    return not folders.isdisjoint(_lineage(path))


@lru_cache(maxsize=1024)
def _lineage(path: Path) -> frozenset[Path]:
    return frozenset([path, *path.parents])


def _credentials() -> list[Path]:
    return [Path(folder)] if (folder := os.environ.get("CREDENTIALS_DIRECTORY")) else []


def _host_code() -> list[Path | str]:
    """What every plugin process needs. The first entry of sys.path may be merely the working folder."""
    certificates = [os.environ.get(name, "") for name in (*_CA_FILE_VARIABLES, "SSL_CERT_DIR")]
    imported = [*sys.path[1:], *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return [OWN_PACKAGE, sys.prefix, sys.base_prefix, *imported, *certificates]


def _steps_to(path: Path) -> list[Path]:
    return [path.resolve(), *(step for step in (path, *path.parents) if step.is_symlink())]


def fragile_system_files(launch: Launch) -> list[Path]:
    """System files that share a folder with a hidden path or its ancestor. Only their present inodes are granted."""
    ancestors = {parent for path in (launch.sandbox.hidden if launch.sandbox else ()) for parent in Path(path).parents}
    certificates = [Path(file) for name in _CA_FILE_VARIABLES if (file := launch.environment.get(name))]
    files = [*(Path("/etc", name) for name in _SYSTEM_FILES), *certificates]
    if launch.sandbox and any(path.is_relative_to("/run") for path in agent_sockets()):
        with contextlib.suppress(OSError):  # A database makes its socket's folder anew when it restarts.
            files += {path.parent for path in Path("/run").glob("*/*") if path.is_socket()}
    return [file for file in files if file.resolve().parent in ancestors]


def inodes_of(files: Iterable[Path]) -> dict[Path, int]:
    inodes = dict.fromkeys(files, 0)
    for file in inodes:
        with contextlib.suppress(OSError):
            inodes[file] = file.stat().st_ino
    return inodes
