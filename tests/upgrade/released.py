"""A released mcphost, and today's in its place."""

import contextlib
import subprocess

from tests.support.cluster import ON_REDIS
from tests.support.redis import RedisServer
from tests.support.server import Server, merged

STORES = ["sqlite", "redis"]


class ReleasedServer(Server):
    """Its service and its commands are those of `release`."""

    def __init__(self, release, folder, plugins=None, config=None, env=None):
        self.program = release / "bin" / "mcphost"
        super().__init__(folder, plugins, config, env)

    def start(self):
        return super().start([self.program, "serve"])

    def cli(self, *arguments, check=True, env=None, **run):
        environment = self.env | (env or {})
        done = subprocess.run([self.program, *arguments], env=environment, capture_output=True, text=True, **run)
        assert not check or done.returncode == 0, done.stderr
        return done

    def upgraded(self):
        """Today's mcphost, not yet started, with the same configuration file and state."""
        written = self.config_file.read_text()
        today = Server(self.folder, env=self.env)
        self.config_file.write_text(written)
        return today


@contextlib.contextmanager
def new_store(kind, folder, config=None):
    """The `config` and `env` of a server with an empty store of one of STORES."""
    if kind == "sqlite":
        yield {"config": config}
        return
    with RedisServer(folder / "redis") as redis:
        yield {"config": merged(ON_REDIS, config or {}), "env": {"REDIS_URL": redis.url}}
