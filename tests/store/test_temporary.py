"""The temporary store of a host that a command runs for itself."""

import asyncio
import shutil

from mcphost.config import config_from_mapping
from mcphost.store.temporary import temporary_store


def test_a_killed_hosts_folder_is_removed_and_a_running_ones_is_kept(tmp_path):
    config = config_from_mapping({"server": {"state_dir": str(tmp_path)}})

    async def run():
        async with temporary_store(config):
            (running,) = tmp_path.glob("private-*")
            unlocked_copy = shutil.copytree(running, tmp_path / "private-killed")
            async with temporary_store(config):
                assert (running.exists(), unlocked_copy.exists()) == (True, False)

    asyncio.run(run())
    assert not list(tmp_path.glob("private-*"))
