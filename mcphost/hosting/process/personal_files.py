"""What a user keeps for themselves, and no plugin reads unless it is granted: credentials, profiles and agents.

Every program keeps its credentials under a name of its own, so all of a home folder's dot-files are hidden, and the
places where languages keep their programs are given back.
"""

import contextlib
import os
import pwd
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

_TOOLS = (
    *(".pyenv", ".rye/py", ".conda/envs", ".pixi/envs", ".virtualenvs", ".venv", ".venvs", ".local/pipx"),
    *(".nvm", ".fnm", ".nodenv", ".volta", ".bun", ".deno", ".npm/_npx", ".npm/_cacache", ".npm-global"),
    *(".asdf", ".rbenv", ".rustup", ".sdkman", ".linuxbrew", ".nix-profile", ".local/bin", ".local/lib"),
    *(f".local/share/{name}" for name in ("uv/python", "uv/tools", "pipx", "virtualenvs", "mise", "fnm", "pnpm")),
    *(f".cache/{name}" for name in ("uv", "pip", "pypoetry/virtualenvs", "node", "ms-playwright", "huggingface/hub")),
)
# Every program of the user has a folder in these.
_COMMON_FOLDERS = (".", ".config", ".cache", ".local", ".local/share", ".local/state")
_CREDENTIAL_VARIABLES = (
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XAUTHORITY", "GNUPGHOME", "NETRC", "PGPASSFILE"),
    *("KUBECONFIG", "DOCKER_CONFIG", "AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS"),
    *("UV_CONFIG_FILE", "UV_CREDENTIALS_DIR", "PIP_CONFIG_FILE"),
)
_AGENT_VARIABLES = ("SSH_AUTH_SOCK", "XDG_RUNTIME_DIR")
_CONTAINER_SOCKETS = ("/run/docker.sock", "/run/podman/podman.sock", "/run/containerd/containerd.sock")
INDEX_SETTINGS = ("/etc/uv/uv.toml", "/etc/pip.conf")


def real_paths(paths: Iterable[Path | str]) -> set[Path]:
    """Those that exist, with their links followed."""
    return {Path(os.path.realpath(path)) for path in paths if os.path.exists(path)}  # noqa: PTH110 (it never raises)


def homes() -> set[Path]:
    named = [os.environ.get("HOME", "")]
    with contextlib.suppress(KeyError):
        named.append(pwd.getpwuid(os.geteuid()).pw_dir)
    return real_paths([*named, *(Path("/home").glob("*") if os.geteuid() == 0 else ())])


def _named_by(variables: Iterable[str]) -> list[str]:
    return [path for name in variables for path in os.environ.get(name, "").split(os.pathsep)]


def personal_paths() -> set[Path]:
    home_folders = homes()
    found = real_paths(path for home in home_folders for pattern in (".*", "snap") for path in home.glob(pattern))
    # A folder such as ~/.config may hold links to where the user really keeps each program's files.
    found |= real_paths(path for home in home_folders for path in home.glob(".config/*") if path.is_symlink())
    found |= real_paths(_named_by(_CREDENTIAL_VARIABLES))
    # A plugin can take away the right to list a home folder, and then nothing in it is found.
    unsearched = {home for home in home_folders if not os.access(home, os.R_OK | os.X_OK, effective_ids=True)}
    above_a_home = {step for home in home_folders for step in (home, *home.parents)}
    return {path for path in found - above_a_home if not path.is_char_device()} | agent_sockets() | unsearched


def agent_sockets() -> set[Path]:
    """Whoever connects to one of these acts as the user, or as root."""
    places = real_paths([*_named_by(_AGENT_VARIABLES), f"/run/user/{os.geteuid()}", *_CONTAINER_SOCKETS])
    # A session's folder is private. A variable that names /tmp must not hide it.
    return {path for path in places if os.access(path, os.W_OK) and (path.is_socket() or not path.stat().st_mode & 0o7)}


def usual_tools() -> list[Path]:
    """The user's languages, and the programs in PATH."""
    folders = [Path(folder) for folder in _named_by(["PATH"]) if folder]
    return [*(home / name for home in homes() for name in _TOOLS), *_installations(folders)]


def installation_of(program: str) -> list[Path]:
    found = shutil.which(program)
    return list(_installations([Path(found).parent, Path(found).resolve().parent])) if found else []


def common_folders() -> set[Path]:
    """These never count as a tool's, whatever names them."""
    return real_paths(home / name for home in homes() for name in _COMMON_FOLDERS)


def _installations(folders: Iterable[Path]) -> Iterator[Path]:
    """Not all that is beside a `bin`: ~/.cargo also holds a token."""
    for folder in folders:
        yield folder
        if folder.name == "bin":
            yield from (folder.with_name(name) for name in ("lib", "lib64", "libexec", "include", "pyvenv.cfg"))
        elif folder.name == ".bin":  # of node_modules
            yield folder.parent
