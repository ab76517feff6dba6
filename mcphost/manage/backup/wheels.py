"""Turning an installed package back into a wheel, since the folder or URL that it came from may be gone."""

import csv
import io
import os
import re
import zipfile
from email import message_from_string
from importlib.metadata import Distribution
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

_INSTALLERS_OWN = {"RECORD", "INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json", "uv_build.json"}
_URL_OF_REQUIREMENT = re.compile(rb"(?im)^(Requires-Dist:[^@;\n]*)@ *\S+")
# The two ways in which an installer names the environment's Python at the top of a script.
_SHEBANG = re.compile(rb"\A#!(?:\S*/bin/python\S*\n|/bin/sh\n'''exec' .*\n' '''\n)")


def is_from_index(package: Distribution) -> bool:
    """A build removes direct_url.json, but the list of the package's files still names it."""
    return not any(name.endswith(".dist-info/direct_url.json") for name in _files_of(package))


def repack(package: Distribution, environment: Path, folder: Path) -> Path:
    """Write the wheel in `folder`. Raises OSError or ValueError if the package is damaged."""
    stem = f"{canonicalize_name(package.name, validate=True).replace('-', '_')}-{Version(package.version)}"
    site, environment = Path(str(package.locate_file(""))).resolve(), environment.resolve()
    generated = {each.name for each in package.entry_points if each.group in ("console_scripts", "gui_scripts")}
    record = next((name for name in _files_of(package) if re.fullmatch(r"[^/]+\.dist-info/RECORD", name)), "")
    info = record.partition("/")[0]
    with zipfile.ZipFile(path := folder / f"{stem}-{_tag_of(package)}.whl", "w", strict_timestamps=False) as wheel:
        for name in dict.fromkeys(_files_of(package)):
            file = (site / name).resolve()
            if not file.is_relative_to(environment):  # The package has written this list itself.
                raise ValueError(f"{package.name} lists a file outside its environment")
            if file.parent == site and _is_editable(file):
                raise ValueError(f"{package.name} is installed as editable, so its code is not in the environment")
            if (file.parent.name == info and file.name in _INSTALLERS_OWN) or file.parent.name == "__pycache__":
                continue
            data_folder = f"{info.removesuffix('.dist-info')}.data"
            if name == f"{info}/METADATA":  # What it needs from a URL is in the backup too.
                wheel.writestr(name, _URL_OF_REQUIREMENT.sub(rb"\1", file.read_bytes()))
            elif file.is_relative_to(site):
                wheel.write(file, file.relative_to(site))
            elif file.parent != environment / "bin":
                wheel.write(file, f"{data_folder}/data/{file.relative_to(environment)}")
            elif file.name not in generated:
                script = zipfile.ZipInfo.from_file(file, f"{data_folder}/scripts/{file.name}", strict_timestamps=False)
                wheel.writestr(script, _SHEBANG.sub(b"#!python\n", file.read_bytes()))
        csv.writer(rows := io.StringIO()).writerows([name, "", ""] for name in [*wheel.namelist(), record])
        wheel.writestr(record, rows.getvalue())
    return path


def _is_editable(file: Path) -> bool:
    is_path_file = file.suffix == ".pth"
    return is_path_file and (file.name.startswith("__editable__") or b"\n/" in b"\n" + file.read_bytes())


def _files_of(package: Distribution) -> list[str]:
    """Unlike `package.files`, this includes those that have been removed."""
    return [os.path.normpath(row[0]) for row in csv.reader((package.read_text("RECORD") or "").splitlines()) if row]


def _tag_of(package: Distribution) -> str:
    """Its tags as a file's name has them, such as py2.py3-none-any."""
    tags = message_from_string(package.read_text("WHEEL") or "").get_all("Tag") or ["py3-none-any"]
    tag = "-".join(
        ".".join(sorted(set(part))) for part in zip(*(each.strip().split("-") for each in tags), strict=True)
    )
    if not re.fullmatch(r"[\w.]+-[\w.]+-[\w.]+", tag):
        raise ValueError(f"{package.name} has a malformed WHEEL file")
    return tag
