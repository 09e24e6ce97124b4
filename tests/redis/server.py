import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
import redis

from tests.budgets.helpers import PASSWORD
from tests.budgets.stores import StoreUnderTest


class RedisServer(StoreUnderTest):
    """Keeps its data in `folder`, so that it can be killed and started again."""

    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, decode_responses=True)
        self._folder = folder

    def start(self, **environment):
        self._process = subprocess.Popen(
            [
                "redis-server",
                *("--bind", "127.0.0.1", "--port", str(self.port), "--requirepass", PASSWORD),
                *("--dir", self._folder, "--appendonly", "yes", "--save", ""),
                *("--masterauth", PASSWORD, "--repl-diskless-sync-delay", "0"),
            ],
            env=os.environ | environment,
            stdout=subprocess.DEVNULL,
        )
        deadline = time.monotonic() + 30
        while True:
            try:
                self.client.dbsize()
                return
            except redis.ConnectionError:
                assert self._process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.02)

    def lose_data(self):
        self.kill()
        shutil.rmtree(self._folder / "appendonlydir")
        self.start()

    def set_clock(self, moment):
        """The first time, this restarts the server under libfaketime."""
        file = self._folder / "clock"
        is_faked = file.exists()
        file.with_name("next").write_text(f"@{moment}")
        file.with_name("next").replace(file)
        if not is_faked:
            library = Path(shutil.which("faketime")).parent.parent / "lib/faketime"
            self.kill()
            self.start(
                LD_PRELOAD=str(library / "libfaketimeMT.so.1"),
                FAKETIME_TIMESTAMP_FILE=str(file),
                FAKETIME_NO_CACHE="1",
                DONT_FAKE_MONOTONIC="1",
                TZ="UTC",
            )

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def kill(self):
        self._process.kill()
        self._process.wait()
        self.client.close()

    def size(self):
        """In bytes."""
        return sum(map(self.client.memory_usage, self.client.keys()))

    def scripts_run(self):
        return self.client.info("commandstats")["cmdstat_eval"]["calls"]


@pytest.fixture
def server(tmp_path_factory, monkeypatch):
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    monkeypatch.setenv("REDIS_URL", server.url)
    try:
        server.start()
        yield server
    finally:
        server.kill()
