import signal
import socket
import subprocess
import time

import pytest
import redis

from tests.redis.helpers import PASSWORD


class RedisServer:
    """Keeps its data in `folder`, so that it can be killed and started again."""

    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, decode_responses=True)
        self._folder = folder

    def start(self):
        self._process = subprocess.Popen(
            [
                "redis-server",
                *("--bind", "127.0.0.1", "--port", str(self.port), "--requirepass", PASSWORD),
                *("--dir", self._folder, "--appendonly", "yes", "--save", ""),
            ],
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

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def kill(self):
        self._process.kill()
        self._process.wait()
        self.client.close()

    def scripts_run(self):
        return self.client.info("commandstats")["cmdstat_eval"]["calls"]

    def total(self, meter):
        return float(self.client.hget("gepa-stoppers:budget:team", meter) or 0)


@pytest.fixture
def server(tmp_path_factory, monkeypatch):
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    monkeypatch.setenv("REDIS_URL", server.url)
    try:
        server.start()
        yield server
    finally:
        server.kill()
