import os
import signal
import time

import pytest

os.environ.update(
    ANONYMIZED_TELEMETRY="False",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    LANGSMITH_TRACING="false",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    OPENAI_AGENTS_DISABLE_TRACING="1",
)


_DAY, _LONGEST_TEST = 24 * 3600, 300


@pytest.hookimpl(wrapper=True, tryfirst=True)  # Outside the test's timeout.
def pytest_runtest_protocol(item):
    if item.get_closest_marker("within_a_day"):
        while _DAY - time.time() % _DAY < _LONGEST_TEST:
            time.sleep(1)
    return (yield)


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(scope="session", autouse=True)
def _state_folder(tmp_path_factory):
    """Not the developer's own, where `exec` keeps its secret and budgets keep their file."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def _ctrl_c_is_heard():
    """A shell starts a background job with SIGINT ignored, and its children inherit that."""
    found = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, found)


@pytest.fixture(autouse=True)
def house(monkeypatch, tmp_path_factory):
    """Sets the house file's text. Otherwise there is none, whatever the developer's shell says."""
    monkeypatch.delenv("GEPA_STOPPERS_HOUSE", raising=False)

    def write(text):
        (path := tmp_path_factory.mktemp("house") / "house.toml").write_text(text)
        monkeypatch.setenv("GEPA_STOPPERS_HOUSE", str(path))
        return path

    return write
