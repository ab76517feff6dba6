"""An installed package that cannot be turned back into a wheel is not passed off as saved."""

import zipfile
from importlib.metadata import distributions

import pytest

from mcphost.manage.backup.wheels import repack
from tests.support.packages import write_wheel


@pytest.mark.parametrize(
    ("files", "listed", "cause"),
    [
        ({"acme.pth": "/srv/acme/src\n"}, "", "installed as editable"),
        ({}, "../../secret,,\n", "outside its environment"),
        ({"acme-1.dist-info/WHEEL": "Tag: py3-none-../../any\n"}, "", "malformed WHEEL"),
    ],
)
def test_such_a_package_is_refused(tmp_path, files, listed, cause):
    (tmp_path / "secret").touch()
    with zipfile.ZipFile(write_wheel(tmp_path, "acme", "1", "", files=files)) as wheel:
        wheel.extractall(site := tmp_path / "environment" / "site")
    with (site / "acme-1.dist-info" / "RECORD").open("a") as record:
        record.write(listed)
    [package] = distributions(path=[str(site)])
    with pytest.raises(ValueError, match=cause):
        repack(package, site.parent, tmp_path)
