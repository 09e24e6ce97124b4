"""A test that takes `store` states a rule of budgets, and runs on each store in $TEST_STORES."""

import json
import os

import pytest

from tests.budgets.stores import SqliteFile
from tests.cli.conftest import cli  # noqa: F401
from tests.redis.server import server  # noqa: F401


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def file(tmp_path_factory, monkeypatch):
    return SqliteFile(tmp_path_factory.mktemp("sqlite"), monkeypatch)


@pytest.fixture(params=os.environ.get("TEST_STORES", "sqlite").split())
def store(request, monkeypatch):
    store = request.getfixturevalue({"sqlite": "file", "redis": "server"}[request.param])
    monkeypatch.setenv("STORE_URL", store.url)
    return store


@pytest.fixture
def state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("REDIS_URL", raising=False)
    return tmp_path / "state/gepa-stoppers"


@pytest.fixture
def budget_command(store, cli):  # noqa: F811
    """Runs `gepa-stoppers budget`, and gives what it printed, parsed if that is JSON."""

    def run(line):
        done = cli("budget", *line.split(), "--url", store.url)
        assert done.status == 0, done.err
        return json.loads(done.out) if "--json" in line else done.out

    return run
