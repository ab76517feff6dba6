"""A redis-server of the test's own, on loopback."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest
import redis

from tests.support.ports import free_port
from tests.support.programs import require

PASSWORD = "hunter2-of-the-test-redis"


class RedisServer:
    """Use it as a context manager. `options` go to redis-server; it keeps nothing unless they or SAVE say so."""

    def __init__(self, folder, *options, password=PASSWORD):
        require(shutil.which("redis-server"), "redis-server")
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.options, self.password = folder, options, password
        self.port = free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        (file := self.folder / "redis.conf").write_text(f'requirepass "{self.password}"\nsave ""\n')
        command = ["redis-server", file, "--bind", "127.0.0.1", "--port", str(self.port), "--dir", self.folder]
        command += ["--loglevel", "notice", *self.options]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        lines = []
        for line in self._process.stdout:
            if "ready to accept connections" in line.lower():
                self._process.stdout.close()  # Redis ignores SIGPIPE; a full pipe would stop it
                return
            lines.append(line)
        self.kill()
        pytest.fail(f"redis-server did not start:\n{''.join(lines)}")

    @property
    def pid(self):
        return self._process.pid

    def kill(self):
        self._process.kill()
        self._process.wait()
        self._process.stdout.close()

    def restart(self):
        """As after a crash: only what was saved comes back."""
        self.kill()
        self.start()

    @contextmanager
    def frozen(self):
        """Connections stay open, and nothing is answered."""
        self._process.send_signal(signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def command(self, *words):
        with redis.Redis("127.0.0.1", self.port, password=self.password or None, protocol=2) as client:
            return client.execute_command(*words)
