import pytest

from tests.budgets.conftest import budget_command, cli  # noqa: F401
from tests.redis.server import RedisServer, server  # noqa: F401


@pytest.fixture
def store(server, monkeypatch):  # noqa: F811
    monkeypatch.setenv("STORE_URL", server.url)
    return server


@pytest.fixture
def replica(server, tmp_path_factory):  # noqa: F811
    replica = RedisServer(tmp_path_factory.mktemp("replica"))
    try:
        replica.start()
        replica.client.replicaof("127.0.0.1", server.port)
        yield replica
    finally:
        replica.kill()
